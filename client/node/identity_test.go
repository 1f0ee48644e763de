package node

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/pki"
)

func TestATokenOfAnotherFleetSaysToLeaveFirst(t *testing.T) {
	own, _, err := pki.NewAuthority(time.Now())
	other, _, otherErr := pki.NewAuthority(time.Now())
	ca, parseErr := pki.ParseCertificate(other)
	if err := errors.Join(err, otherErr, parseErr); err != nil {
		t.Fatal(err)
	}
	id := &identity{token: pki.NewToken(ca).Encode()}
	id.Name, id.CA = "web-1", string(own)
	if err := id.confirm(t.Context()); err == nil || !strings.Contains(err.Error(), "lockstep-node leave") {
		t.Fatalf("got %v", err)
	}
}

func TestANodeUsesANewCAOnlyOnceItIsOnDisk(t *testing.T) {
	id := &identity{path: filepath.Join(t.TempDir(), "no such folder", "identity.json")}
	id.CA, id.Certificate = "old", "of the old"
	if err := id.adopt(client.Config{CA: "old and new", Certificate: "of the new"}, ""); err == nil {
		t.Fatal("it was saved")
	}
	if cfg := id.config(); cfg.CA != "old" || cfg.Certificate != "of the old" {
		t.Errorf("the next session would have the certificate %q and the CAs %q", cfg.Certificate, cfg.CA)
	}
}

func TestGivenServersGoFirstAndLearnedOnesInAnyOrder(t *testing.T) {
	id := &identity{Servers: []string{"b:1", "a:1"}, Learned: []string{"a:1", "b:1", "c:1", "d:1"}}
	third := map[string]bool{}
	for range 100 {
		servers := id.config().Servers
		if len(servers) != 4 || !slices.Equal(servers[:2], id.Servers) {
			t.Fatalf("got %v", servers)
		}
		third[servers[2]] = true
	}
	if !third["c:1"] || !third["d:1"] {
		t.Errorf("the first of the learned servers was only ever %v", third)
	}
}
