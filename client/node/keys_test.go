package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestAHomeThatHangsIsReportedAndSavesNoRevokedKeyElsewhere(t *testing.T) {
	inOwnMounts(t, func(t *testing.T) {
		const key = "ssh-ed25519 AAAA ann\n"
		root := t.TempDir()
		file := root + "/root/.ssh/authorized_keys"
		machine, err := sandbox.Open(root)
		must(t, errors.Join(err, os.MkdirAll(root+host.StateDir, 0o700), os.MkdirAll(root+"/root/.ssh", 0o700)))
		must(t, os.WriteFile(file, []byte(key), 0o600))
		hang(t, root+"/home/nfs")

		keys := revoked.Open(machine, root+host.StateDir, slog.New(slog.DiscardHandler))
		keys.Take(t.Context(), &pb.KeyList{Version: "1", Entries: []*pb.KeyEntry{{Fingerprint: sshkey.Parse(key).Fingerprint}}})
		if left, err := os.ReadFile(file); err != nil || len(left) > 0 {
			t.Errorf("root's keys are %q; %v", left, err)
		}
		if problem := keys.Report().GetProblem(); !strings.Contains(problem, "/home/nfs does not answer") {
			t.Errorf("the problem is %q", problem)
		}
	})
}

func TestANewNodeNeverWritesARevokedKeyHoweverLateItFollowsTheList(t *testing.T) {
	t.Parallel()
	const ann, bob = "ssh-ed25519 AAAA ann", "ssh-ed25519 BBBB bob"
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfig", "keys", "worker",
		`config: {ignition: {version: 3.4.0}, passwd: {users: [{name: core, sshAuthorizedKeys: [`+ann+`, `+bob+`]}]}}`))
	_, err := f.Admin().RevokeKeys(t.Context(), &pb.RevokeKeysRequest{Keys: []*pb.PublicKey{{Fingerprint: sshkey.Parse(ann).Fingerprint}}})
	must(t, err)

	d := newDaemon(Config{Servers: []string{f.address}, Token: f.token, Name: "n", Root: root, Sandbox: true})
	d.followKeys = func(*revoked.Filter, context.Context, *link.Link) {}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	ended := make(chan error, 1)
	go func() { ended <- d.run(ctx) }()
	defer func() { cancel(); must(t, <-ended) }()
	f.attempt(ctx, t, "n", "worker")
	if keys, err := os.ReadFile(root + "/home/core/.ssh/authorized_keys.d/ignition"); err != nil || string(keys) != bob+"\n" {
		t.Errorf("core's keys are %q; %v", keys, err)
	}
}

func TestASweepStopsInTimeAmongHomesThatHang(t *testing.T) {
	inOwnMounts(t, func(t *testing.T) {
		root := t.TempDir()
		machine, err := sandbox.Open(root)
		must(t, errors.Join(err, os.MkdirAll(root+host.StateDir, 0o700)))
		for i := range 6 {
			hang(t, fmt.Sprint(root, "/home/nfs", i))
		}
		keys := revoked.Open(machine, root+host.StateDir, slog.New(slog.DiscardHandler))
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		began := time.Now()
		keys.Take(ctx, &pb.KeyList{Version: "1", Entries: []*pb.KeyEntry{{Fingerprint: "any"}}})
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("it took %s", took)
		}
		if version := keys.Report().GetVersion(); version != "" {
			t.Errorf("the sweep was cut short, and the report names version %s", version)
		}
	})
}

// hang mounts a file system that never answers.
func hang(t *testing.T, dir string) {
	server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		long.Lacks(t, err.Error())
	}
	must(t, os.MkdirAll(dir, 0o700))
	must(t, unix.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd())))
	t.Cleanup(func() { must(t, errors.Join(server.Close(), unix.Unmount(dir, unix.MNT_DETACH))) })
}
