package node

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestInstallBringsBackANodeThatWasCutOffAndNeverMovesItToAnotherFleet(t *testing.T) {
	t.Parallel()
	f, other, ctx := startFleet(t), startFleet(t), t.Context()
	id := &identity{Name: "n", Servers: []string{f.address}, path: filepath.Join(t.TempDir(), "identity.json"), log: slog.New(slog.DiscardHandler)}
	joined, err := client.Join(ctx, id.config(), id.Name, f.token)
	must(t, err)
	id.Key = joined.Key
	must(t, id.adopt(joined, f.token))

	_, err = f.Admin().RotateAuthority(ctx, &pb.RotateAuthorityRequest{})
	must(t, err)
	cfg, err := f.Renew(ctx, f.config)
	must(t, err)
	admin, err := client.Connect(cfg)
	must(t, err)
	defer func() { _ = admin.Close() }()
	finished, err := admin.Admin().FinishRotation(ctx, &pb.FinishRotationRequest{Force: true})
	must(t, err)
	if err := id.confirm(ctx); wire.ReasonOf(err) != wire.OtherCA {
		t.Fatalf("with no token: %v", err)
	}

	id.Servers, id.token = []string{other.address}, other.token
	if err := id.confirm(ctx); err == nil || !strings.Contains(err.Error(), "lockstep-node leave") {
		t.Fatalf("with another fleet's token: %v", err)
	}
	if err := id.certify(ctx, other.token); err == nil {
		t.Fatal("the node has joined another fleet")
	}

	token, err := admin.Admin().CreateToken(ctx, &pb.CreateTokenRequest{Replace: id.Name})
	must(t, err)
	id.Servers, id.token = []string{f.address}, token.GetSecret()
	must(t, id.confirm(ctx))
	saved, err := loadIdentity(filepath.Dir(id.path))
	must(t, err)
	if got := strings.Join(saved.config().Authorities(), " "); got != finished.GetCurrent().GetId() {
		t.Errorf("the node trusts %s", got)
	}
}
