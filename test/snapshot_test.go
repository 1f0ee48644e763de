package test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// snapshot copies the data directory of the server, which it stops for that.
func snapshot(t *testing.T, f *rig.Fleet) {
	t.Helper()
	f.Server.Kill()
	run(t, "cp", "-a", f.Path("data"), f.Path("snapshot"))
	f.Restart()
}

// putBack starts the server on that copy, and tells it nothing.
func putBack(t *testing.T, f *rig.Fleet) {
	t.Helper()
	loseDisk(t, f)
	run(t, "cp", "-a", f.Path("snapshot"), f.Path("data"))
	f.Server.Start()
}

// epochs counts how often the store was noticed to have gone back. It is 0 too while admin.yaml is being replaced.
func epochs(f *rig.Fleet) int { return strings.Count(f.Run("audit").Stdout, "went back in time") }

func awaitEpoch(t *testing.T, f *rig.Fleet) {
	t.Helper()
	rig.Eventually(t, "the server notices", func() bool { return epochs(f) > 0 })
	reconnect(t, f)
}

func TestACopyOfTheDataDirectoryTakesNoNodeBackwards(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	f.Roll(versioned("1"))
	snapshot(t, f)
	f.Roll(versioned("2"))
	newer := f.Machine("newer")
	newer.Start()
	newer.Await(phase.Done)
	machines = append(machines, newer)
	boot := machines[0].BootID()

	for range 2 { // The same copy is noticed each time.
		putBack(t, f)
		awaitEpoch(t, f)
		rig.Contains(t, f.Pool("worker").GetMessage(), "paused by the restore")
		rig.Eventually(t, "all nodes are back", func() bool {
			pool := f.Pool("worker")
			return pool.GetNodeCount() == 3 && pool.GetOfflineCount() == 0
		})
		f.OK("rollout", "resume", "worker")
		rig.Contains(t, f.Conditions(), "Held:AheadOfBackup")
		rig.Steadily(t, "no node goes back", func() bool { return slices.Equal(versions(machines), []string{"2", "2", "2"}) })
		rig.Equal(t, "epochs", epochs(f), 1)
		f.Roll(versioned("2"))
		rig.Equal(t, "the boot", machines[0].BootID(), boot)
	}
}

func TestAPartialApplyAfterALossSendsNoNodeBackwards(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	f.Roll(versioned("1"), rig.Pool("infra"))
	snapshot(t, f)
	f.OK("node", "label", "n2", "node-role.kubernetes.io/infra=")
	f.Roll(versioned("2"))
	putBack(t, f)
	awaitEpoch(t, f)
	machines[0].AwaitMessage("runs a newer config")
	machines[1].AwaitMessage("it runs a config of pool infra, so give it that pool's labels first")

	other := rig.Config("other", rig.Files("/etc/other", "x"))
	rig.Contains(t, f.OK("plan", "-f", f.File(other)), "Running a config that this server does not have", "so no node starts")
	f.OK("rollout", "resume", "worker")
	for _, change := range [][]string{
		{"apply", "-f", f.File(other)}, {"rollout", "undo"}, {"apply", "-f", f.File(versioned("0"), other)},
		{"delete", "config", "other"}, {"rollout", "undo", "--to", "1"},
	} {
		f.OK(change...)
		rig.Contains(t, f.Conditions(), "Held:AheadOfBackup")
	}

	t.Log("nor does one that is made before the node has been heard")
	machines[0].Kill()
	putBack(t, f)
	awaitEpoch(t, f)
	f.Apply(other)
	f.OK("rollout", "resume", "worker")
	machines[0].Start()
	machines[0].AwaitMessage("the pool's target may be out of date")
	rig.Equal(t, "the files", versions(machines), []string{"2", "2"})

	t.Log("a config that no node has run takes a person's word")
	f.Apply(versioned("3"), other)
	rig.Contains(t, f.Conditions(), "Held:AheadOfBackup")
	f.OK("rollout", "resume", "worker", "--go-back")
	f.Settle()
	rig.Equal(t, "the files", versions(machines), []string{"3", "2"})
}

func TestALostRevocationOrJoinIsNoticedWithNoRevisionSince(t *testing.T) {
	t.Parallel()
	t.Run("revocation", func(t *testing.T) {
		t.Parallel()
		f := rig.NewFleet(t)
		n := f.Join(1)[0]
		leaver := f.User("leaver", "admin")
		snapshot(t, f)
		rig.Eventually(t, "the node is back", func() bool { return n.Status().GetConnected() })
		journal := n.Read("/var/lib/lockstep/journal.json")
		f.OK("user", "revoke", "leaver")
		rig.Eventually(t, "the node has the proof", func() bool { return n.Read("/var/lib/lockstep/journal.json") != journal })
		n.Kill()
		putBack(t, f)
		// A change on the old copy takes the lost one's place in the history, and does not pass for it.
		reconnect(t, f)
		f.OK("rollout", "pause", "master")
		n.Start()
		awaitEpoch(t, f)
		f.As(leaver, "status").Refused(t, "suspended")
	})
	t.Run("join", func(t *testing.T) {
		t.Parallel()
		f := rig.NewFleet(t)
		f.Agent("dead", f.Token)
		snapshot(t, f)
		n := f.Join(1)[0]
		n.Kill()
		putBack(t, f)
		reconnect(t, f)
		f.OK("node", "delete", "dead")
		n.Start()
		awaitEpoch(t, f)
		rig.Eventually(t, "the node is readmitted", func() bool { return f.Pool("worker").GetUpdatedCount() == 1 })
		rig.Equal(t, "who holds it", n.Status().GetHeldBy(), "")
	})
}

func TestAProofCannotBeForgedBorrowedOrUsedTwice(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	one, _ := f.Agent("one", f.Token)
	other, _ := f.Agent("other", f.Token)
	gone, session := f.Agent("gone", f.Token)
	ofGone := session.Proof()
	f.OK("node", "delete", "gone")
	show := func(cfg client.Config, proof []byte) ([]byte, error) {
		session, err := client.OpenSession(client.WithProof(t.Context(), proof), cfg, &pb.Hello{BootId: "this boot"})
		if err != nil {
			return nil, err
		}
		defer session.Close()
		return session.Proof(), nil
	}
	snapshot(t, f)
	var proofs [][]byte
	for _, v := range []string{"1", "2"} {
		f.Apply(versioned(v))
		proof, err := show(one, nil)
		rig.Must(t, err)
		proofs = append(proofs, proof)
	}
	putBack(t, f)
	reconnect(t, f)

	_, err := show(gone, ofGone)
	rig.Equal(t, "the answer to a deleted node", status.Code(err), codes.PermissionDenied)
	_, err = show(other, proofs[0])
	rig.Must(t, err)
	for i := range proofs[0] {
		forged := slices.Clone(proofs[0])
		forged[i] ^= 1
		_, err = show(one, forged)
		rig.Must(t, err)
	}
	rig.Equal(t, "the pool is paused", f.Pool("worker").GetPaused(), false)

	_, err = show(one, proofs[0])
	rig.Must(t, err)
	awaitEpoch(t, f)
	f.OK("rollout", "resume", "worker")
	for _, proof := range proofs {
		_, err = show(one, proof)
		rig.Must(t, err)
	}
	rig.Equal(t, "the pool is paused again", f.Pool("worker").GetPaused(), false)
	_, err = show(gone, ofGone)
	rig.Equal(t, "the answer to a deleted node afterwards", status.Code(err), codes.PermissionDenied)
}

func TestADaemonThatKeepsNoProofIsHeldOnAConfigThatTheStoreLost(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	cfg, _ := f.Agent("old", f.Token)
	snapshot(t, f)
	f.Apply(versioned("1"))
	session, err := client.OpenSession(t.Context(), cfg, &pb.Hello{BootId: "this boot"})
	rig.Must(t, err)
	assigned, _ := session.Assignment()
	session.Close()
	putBack(t, f)
	reconnect(t, f)
	session, err = client.OpenSession(t.Context(), cfg, &pb.Hello{BootId: "this boot", Current: assigned.GetTarget()})
	rig.Must(t, err)
	defer session.Close()
	rig.Equal(t, "who holds it", f.Node("old").Status().GetHeldBy(), "the join")
}

func TestARestoreRevivesNoCredentials(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	leaver, stayer := f.User("leaver", "admin"), f.User("stayer", "viewer")
	rig.Write(t, f.Path("copied.yaml"), rig.Read(f.Path("data/admin.yaml")), 0o600)
	backUp(t, f)
	f.OK("user", "revoke", "leaver")
	f.OK("token", "revoke", f.Token)
	loseDisk(t, f)
	restore(t, f)

	f.As(f.Path("copied.yaml"), "status").Refused(t, "admin.yaml in a server's data directory has the new ones")
	f.As(leaver, "user", "enable", "leaver").Refused(t, "suspended")
	f.As(stayer, "status").Refused(t, "lockstep user enable stayer")
	rig.Equal(t, "suspended users", strings.Count(f.OK("user", "list"), "Suspended"), 2)
	_, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, "n1", f.Token)
	rig.Contains(t, err.Error(), "revoked by the restore")
	rig.Contains(t, f.OK("token", "list"), "Revoked")

	f.OK("user", "enable", "stayer")
	rig.Equal(t, "the enabled user's exit code", f.As(stayer, "status").Code, 0)
	f.As(leaver, "status").Refused(t, "suspended")
	f.OK("user", "revoke", "leaver")
	f.Run("user", "enable", "leaver").Refused(t, "was revoked")
	f.Agent("n1", strings.TrimSpace(f.OK("token", "create")))
}

func TestRevokingAUserEndsTheirTokensAndNamesTheirUsers(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	leaver := f.User("leaver", "admin")
	token := strings.TrimSpace(f.As(leaver, "token", "create").Stdout)
	f.As(leaver, "user", "create", "backdoor", "--role", "admin")
	f.User("bystander", "viewer")

	said := f.OK("user", "revoke", "leaver")
	rig.Contains(t, said, "backdoor")
	rig.Equal(t, "the bystander is named", strings.Contains(said, "bystander"), false)
	refused := func() {
		t.Helper()
		_, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, "n1", token)
		rig.Contains(t, err.Error(), "revoked by admin")
	}
	refused()
	again := f.User("leaver", "admin")
	refused()
	token = strings.TrimSpace(f.As(again, "token", "create").Stdout)
	f.User("leaver", "admin", "--replace")
	f.Agent("n2", token)
	f.User("leaver", "viewer", "--replace")
	refused()
	f.Agent("n3", f.Token)
}
