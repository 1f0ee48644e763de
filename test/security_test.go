package test

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestANodeReadsOnlyItsOwnBlobs(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	const secret = "the masters' secret"
	f.Apply(rig.RoleConfig("master", "m", rig.Files("/etc/secret", secret)), rig.Config("w", rig.Files("/etc/plain", "plain")))
	_, master := f.Agent("m1", strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/master=")))
	_, worker := f.Agent("w1", f.Token)
	theirs, _ := master.Assignment()

	var got bytes.Buffer
	rig.Must(t, master.Fetch(t.Context(), blob.Of([]byte(secret)), &got))
	rig.Must(t, worker.Fetch(t.Context(), blob.Of([]byte("plain")), &got))
	rig.Equal(t, "their own blobs", got.String(), secret+"plain")

	// Claiming the other pool's target gains neither its blobs nor a grant.
	rig.Must(t, worker.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: "a", Phase: phase.Fetched, Target: theirs.GetTarget(), Cost: pb.Cost_COST_REBOOT}))
	rig.IsRefusal(t, "the other pool's file", worker.Fetch(t.Context(), blob.Of([]byte(secret)), io.Discard))
	rig.IsRefusal(t, "the other pool's spec", worker.Fetch(t.Context(), theirs.GetTarget().GetSpec(), io.Discard))
	rig.IsRefusal(t, "a step with no grant", worker.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: "a", Phase: phase.Drained}))

	f.Server.Terminate(rig.Patience)
	rig.Must(t, filepath.WalkDir(f.Dir, func(path string, entry fs.DirEntry, err error) error {
		name := entry.Name()
		if err == nil && !entry.IsDir() && name != "input.yaml" && name != "admin.key" && name != "admin.yaml" {
			for _, hidden := range []string{secret, "PRIVATE KEY", strings.Split(f.Token, ".")[2], blob.Of([]byte(secret)).GetDigest()} {
				if strings.Contains(rig.Read(path), hidden) {
					t.Errorf("%s has %q in the clear", path, hidden)
				}
			}
		}
		return err
	}))
}

func TestANodeSpeaksOnlyForItself(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	honest := f.Join(1)[0]
	honest.Shut("drain")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	honest.AwaitHook("drain")
	events, err := f.API.Events(t.Context(), nil)
	rig.Must(t, err)
	attempt := events[len(events)-1].GetAttempt()

	cfg, liar := f.Agent("liar", f.Token)
	assigned, _ := liar.Assignment()
	ack := func(session *client.Session, attempt string, p pb.Phase) error {
		return session.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: attempt, Phase: p, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT})
	}
	rig.IsRefusal(t, "another node's next phase", ack(liar, attempt, phase.Drained))
	rig.Must(t, ack(liar, attempt, phase.Failed)) // These go on record under its own name, and move nothing.
	rig.Must(t, ack(liar, attempt, phase.Done))
	rig.Equal(t, "the other node's events", honest.Phases(assigned.GetTarget().GetName()), "Fetched Granted")
	p := f.Pool("worker")
	rig.Equal(t, "updating, updated, failed", []int32{p.GetUpdatingCount(), p.GetUpdatedCount(), p.GetFailedCount()}, []int32{1, 0, 0})

	rig.Must(t, ack(liar, "own", phase.Fetched))
	rig.IsRefusal(t, "granting itself", ack(liar, "own", phase.Granted))
	rig.IsRefusal(t, "skipping to the end", ack(liar, "own", phase.Done))
	_, err = client.Join(t.Context(), client.Config{Servers: cfg.Servers}, "n1", f.Token)
	rig.Equal(t, "taking over a name", status.Code(err), codes.AlreadyExists)

	newer, err := client.OpenSession(t.Context(), cfg, &pb.Hello{})
	rig.Must(t, err)
	defer newer.Close()
	<-liar.Done()
	rig.Equal(t, "the older session", status.Code(ack(liar, "own", phase.Abandoned)), codes.Aborted)
	rig.Steadily(t, "its end does not mark the node offline", func() bool { return f.Pool("worker").GetOfflineCount() == 0 })

	f.OK("node", "delete", "liar")
	<-newer.Done()
	rig.Equal(t, "a deleted node's session", status.Code(newer.Err()), codes.PermissionDenied)
	f.Agent("liar", f.Token)
	_, err = client.OpenSession(t.Context(), cfg, &pb.Hello{})
	rig.Equal(t, "the old certificate for a name in new use", status.Code(err), codes.PermissionDenied)
	_, err = client.Join(t.Context(), cfg, "liar", "")
	rig.Equal(t, "renewing it", status.Code(err), codes.Unauthenticated)
}

func TestOnlyItsOwnerReadsAServersKeys(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	for _, name := range []string{"admin.yaml", "admin.key", "seal.key"} {
		info, err := os.Stat(f.Path("data/" + name))
		rig.Must(t, err)
		rig.Equal(t, name+"'s mode", info.Mode().Perm(), 0o600)
	}
}
