package test

import (
	"errors"
	"io/fs"
	"os"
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

// backUp takes a backup, and keeps a copy of the seal key apart from the server, as an operator would.
func backUp(t *testing.T, f *rig.Fleet) {
	t.Helper()
	f.OK("backup", f.Path("backup"))
	if key := rig.Read(f.Path("data/seal.key")); key != rig.Absent {
		rig.Write(t, f.Path("kept.key"), key, 0o600)
	}
}

func loseDisk(t *testing.T, f *rig.Fleet) {
	t.Helper()
	f.Server.Kill()
	rig.Must(t, os.RemoveAll(f.Path("data")))
}

// restore starts the server from the backup. Later starts have none of the flags that it adds.
func restore(t *testing.T, f *rig.Fleet, flags ...string) {
	t.Helper()
	plain := f.Server.Args
	f.Server.Args = slices.Concat(plain, []string{"--restore", f.Path("backup"), "--seal-key", f.Path("kept.key")}, flags)
	f.Server.Start()
	f.Server.Args = plain
	reconnect(t, f)
}

// reconnect waits for the admin.yaml that a restored server writes, since earlier copies are void.
func reconnect(t *testing.T, f *rig.Fleet) {
	t.Helper()
	rig.Eventually(t, "the server writes an admin.yaml that works", func() bool { return f.Run("get", "pools").Code == 0 })
	f.Connect()
}

func versioned(v string) string { return rig.Config("a", rig.Files("/etc/version", v)) }

func versions(machines []*rig.Machine) (all []string) {
	for _, m := range machines {
		all = append(all, m.Read("/etc/version"))
	}
	return all
}

// mostOut returns the most nodes that the hooks ever saw drained at once.
func mostOut(f *rig.Fleet) (most int) {
	out := map[string]bool{}
	for _, line := range f.HookLog() {
		if node, hook, _ := strings.Cut(line, " "); hook == "drain" {
			out[node] = true
		} else if hook == "undrain" {
			delete(out, node)
		}
		most = max(most, len(out))
	}
	return most
}

func TestLosingTheDiskInMidRolloutAndRestoringAnOlderBackup(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("worker", "maxUnavailable: 2", "rollout: {orderBy: order, offlineNodes: Ignore}"), versioned("1"))
	m := f.Join(4)
	backUp(t, f)

	// Since the backup: a machine joins; version 2 reaches it and n1; n2 has rebooted into it, n3 is draining, and n4 waits.
	late := f.Machine("late")
	late.Start()
	late.Await(phase.Done)
	m = append(m, late)
	for node, order := range map[string]string{"n1": "1", "late": "1", "n2": "2", "n3": "2"} {
		f.OK("node", "label", node, "order="+order)
	}
	m[1].Hook("health", "10-gate", "while grep -q 2 $LOCKSTEP_ROOT/etc/version && [ -e "+m[1].Gate("health")+" ]; do sleep 0.02; done")
	m[1].Shut("health")
	m[2].Shut("drain")
	boot := m[1].BootID()
	f.Apply(versioned("2"))
	rig.Eventually(t, "n2 reboots", func() bool { return m[1].BootID() != boot && m[1].BootID() != rig.Absent })
	m[2].Await(phase.Granted)
	second, before := f.Pool("worker").GetTarget(), []string{"2", "2", "1", "1", "2"}
	rig.Equal(t, "the versions before the loss", versions(m), before)
	boot = m[1].BootID()

	loseDisk(t, f)
	thaw := m[1].Freeze()
	restore(t, f)
	for _, pool := range []string{"worker", "master"} {
		rig.Contains(t, f.Pool(pool).GetMessage(), "paused by the restore")
	}
	m[1].AwaitMessage("not heard from since the restore")
	rig.Equal(t, "what a node that has not spoken is said to run", m[1].Status().GetCurrent(), "")
	m[2].Await(phase.Abandoned)
	m[2].Open("drain")
	thaw()
	rig.Eventually(t, "n2 has its slot again", func() bool { return m[1].Status().GetSlotPool() == "worker" })
	m[1].Open("health")
	rig.Eventually(t, "n2 finishes", func() bool { return m[1].Phases(second) == rig.WholeUpdate })
	rig.Eventually(t, "every node is back", func() bool { p := f.Pool("worker"); return p.GetNodeCount() == 5 && p.GetOfflineCount() == 0 })
	rig.Equal(t, "what the late node runs", late.Status().GetCurrent(), second)

	// To resume is not enough to send a node back.
	m[0].Await(phase.Fetched)
	rig.Contains(t, f.Run("rollout", "resume", "worker").Stderr, "older than the config on late, n1, n2", "--go-back")
	rig.Equal(t, "the conditions", f.Conditions(), "Updating:AheadOfBackup Held:AheadOfBackup")
	rig.Steadily(t, "no node gets a slot", func() bool { return f.Pool("worker").GetUpdatingCount() == 0 })
	rig.Equal(t, "the versions after the restore", versions(m), before)

	// The restored server starts again with neither flag.
	f.Server.Terminate(rig.Patience)
	m[0].AwaitLog("the server is stopping")
	f.Restart()
	f.Roll(versioned("2"))
	rig.Eventually(t, "every node is updated", func() bool { return f.Pool("worker").GetUpdatedCount() == 5 })
	rig.Equal(t, "the versions in the end", versions(m), []string{"2", "2", "2", "2", "2"})
	rig.Equal(t, "n2's boot", m[1].BootID(), boot)
	rig.Equal(t, "the most nodes out at once", mostOut(f), 2)
	rig.Contains(t, f.OK("audit"), "take a backup", "restore revision 2", "readmit node late")

	// n1 has caught up, so it is not ahead of a pool whose target still dates from the backup.
	f.OK("rollout", "resume", "master")
	f.OK("node", "label", "n1", "node-role.kubernetes.io/master=", "--force")
	f.OK("rollout", "status", "master", "--wait")
	rig.Equal(t, "n1's file in a pool with no configs", m[0].Read("/etc/version"), rig.Absent)
}

func TestGoingBackToARestoredBackupTakesAnOperatorsWord(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(versioned("1"), rig.Pool("infra"), rig.RoleConfig("infra", "b", rig.Files("/etc/infra", "")))
	m := f.Join(2)
	f.OK("rollout", "pause", "worker")
	f.OK("rollout", "reboot", "worker")
	m[0].Await(phase.Fetched)
	f.Run("rollout", "resume", "worker", "--go-back").Refused(t, "no node of pool worker is ahead")
	backUp(t, f)
	f.OK("rollout", "reboot", "worker", "--cancel")
	f.OK("rollout", "resume", "worker")
	f.OK("node", "label", "n2", "node-role.kubernetes.io/infra=")
	first := f.Pool("worker").GetTarget()
	f.Roll(versioned("2"), rig.Pool("db"))
	f.Token = strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/db="))
	db := f.Machine("db")
	db.Start()
	db.Await(phase.Done)
	loseDisk(t, f)
	restore(t, f)
	db.AwaitMessage("held by the restore until `lockstep node unhold db`; left as it is: no pool selects it")
	m[0].Await(phase.Fetched)
	rig.Eventually(t, "n1 fetches again", func() bool { return m[0].Phases(first) == rig.WholeUpdate+" Fetched Abandoned Fetched" })
	rig.Equal(t, "whether the rolling reboot is back", m[0].Status().GetRebootPending(), false)
	m[0].AwaitMessage("runs a newer config")
	m[1].AwaitMessage("held by the restore") // Its label is lost, and no apply would bring that back.
	f.OK("rollout", "resume", "worker", "--go-back")
	f.Settle()
	rig.Equal(t, "the versions", versions(m), []string{"1", "2"})
}

func TestARestoreLetsNoDeletedOrReplacedMachineBackIn(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	knock := func(cfg client.Config) codes.Code {
		session, err := client.OpenSession(t.Context(), cfg, &pb.Hello{})
		if err == nil {
			session.Close()
		}
		return status.Code(err)
	}
	deleted, _ := f.Agent("deleted", f.Token)
	f.OK("node", "delete", "deleted")
	replaced, _ := f.Agent("db", f.Token)
	quick, _ := f.Agent("web", f.Token)
	backUp(t, f)
	successor, _ := f.Agent("db", strings.TrimSpace(f.OK("token", "create", "--replace", "db")))
	slow, _ := f.Agent("web", strings.TrimSpace(f.OK("token", "create", "--replace", "web")))
	brief, _ := f.Agent("brief", f.Token)
	f.OK("node", "delete", "brief")
	late, _ := f.Agent("late", strings.TrimSpace(f.OK("token", "create", "--hold", "--label", "rack=7")))
	loseDisk(t, f)
	only := slices.Concat(f.Server.Args, []string{"--restore", f.Path("backup"), "--seal-key", f.Path("kept.key"), "--restore-only"})
	f.OK(only...)
	f.Run(only...).Refused(t, "has been restored here before")
	f.Run(slices.Concat(f.Server.Args, []string{"--etcd", rig.StartEtcd(t), "--seal-key", f.Path("kept.key")})...).Refused(t, "a fleet that is not in this etcd")
	f.Server.Start()
	f.Connect()

	rig.Equal(t, "one deleted before the backup", knock(deleted), codes.PermissionDenied)
	rig.Equal(t, "one that took a name over since", knock(successor), codes.OK)
	rig.Equal(t, "the one that it replaced", knock(replaced), codes.PermissionDenied)
	rig.Equal(t, "the same two in the other order", []codes.Code{knock(quick), knock(slow), knock(quick)}, []codes.Code{codes.OK, codes.OK, codes.PermissionDenied})
	f.Run("node", "delete", "brief").Refused(t, "no node", "--force")
	f.OK("node", "delete", "brief", "--force")
	rig.Equal(t, "one that came and went since", knock(brief), codes.PermissionDenied)
	rig.Equal(t, "one that joined since", knock(late), codes.OK)
	n := f.Node("late").Status()
	rig.Equal(t, "its pool, label and hold", []string{n.GetPool(), n.GetLabels()["rack"], n.GetHeldBy()}, []string{"worker", "7", "the restore"})
	f.OK("node", "delete", "late")
	rig.Equal(t, "the same once it is deleted", knock(late), codes.PermissionDenied)
}

func TestABackupIsTheWayBetweenEmbeddedAndExternalEtcd(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(versioned("1"))
	m, viewer, ca := f.Join(1), f.User("oncall", "viewer"), rig.Read(f.Path("data/ca.crt"))
	for i, flags := range [][]string{{"--etcd", rig.StartEtcd(t)}, nil} {
		backUp(t, f)
		loseDisk(t, f)
		restore(t, f, flags...)
		rig.Equal(t, "the CA", rig.Read(f.Path("data/ca.crt")), ca)
		f.OK("user", "enable", "oncall")
		rig.Equal(t, "a user's exit code", f.As(viewer, "status").Code, 0)
		f.OK("rollout", "resume", "worker")
		next := strings.Repeat("2", i+1)
		f.Roll(versioned(next))
		rig.Equal(t, "the version", versions(m), []string{next})

		// A flag that is left in a unit file loses nothing.
		f.Server.Terminate(rig.Patience)
		restore(t, f, flags...)
		rig.Equal(t, "whether the pool is paused again", f.Pool("worker").GetPaused(), false)
		rig.Equal(t, "the file", f.OK("get", "rendered", "worker", "--file", "/etc/version"), next)
	}
	f.OK("rollout", "undo", "--to", "2", "--wait")
	rig.Equal(t, "the version from before both moves", versions(m), []string{"1"})
}

// defect has a machine leave its fleet and join f, which must hold it and list a path among what it would change.
func defect(t *testing.T, m *rig.Machine, f *rig.Fleet, path string) *rig.Machine {
	t.Helper()
	m.Terminate(rig.Patience)
	left := rig.Execute(t, rig.Command(t, "lockstep-node", "leave", "--root", m.Root, "--sandbox"))
	rig.Equal(t, "the exit code after "+left.Stderr, left.Code, 0)
	rig.Must(t, os.Rename(m.Root, f.Path(m.Name)))
	m = f.Machine(m.Name)
	m.Start()
	m.AwaitMessage("held by the join")
	m.Await(phase.Fetched)
	rig.Contains(t, f.OK("get", "nodes", m.Name), path)
	return m
}

func TestANewFleetStripsNoMachineOfALostOne(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(f *rig.Fleet){
		"as a new node": func(*rig.Fleet) {},
		"in another's place": func(f *rig.Fleet) {
			_, session := f.Agent("n1", f.Token)
			session.Close()
			f.Token = strings.TrimSpace(f.OK("token", "create", "--replace", "n1"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			lost, f := rig.NewFleet(t), rig.NewFleet(t)
			lost.Apply(versioned("1"))
			prepare(f)
			m := defect(t, lost.Join(1)[0], f, "/etc/version")
			f.Apply(versioned("1"))
			f.OK("node", "unhold", "n1")
			f.Settle()
			rig.Equal(t, "its file", m.Read("/etc/version"), "1")
			rig.Equal(t, "the hooks that ran", f.HookLog(), nil)
		})
	}
}

func TestAMachineThatJoinsAgainWithoutItsLabelIsNotStripped(t *testing.T) {
	t.Parallel()
	lost, f := rig.NewFleet(t), rig.NewFleet(t)
	for _, fleet := range []*rig.Fleet{lost, f} {
		fleet.Apply(rig.Pool("db"), rig.RoleConfig("db", "db", rig.Files("/etc/db", "data")))
	}
	lost.Token = strings.TrimSpace(lost.OK("token", "create", "--label", "node-role.kubernetes.io/db="))
	m := lost.Machine("n1")
	m.Start()
	m.Await(phase.Done)
	rig.Equal(t, "its file", defect(t, m, f, "/etc/db").Read("/etc/db"), "data")
}

func TestARestoreThatCannotWorkWritesNothing(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f, other := rig.NewFleet(t), rig.NewFleet(t)
	backUp(t, f)
	whole := rig.Read(f.Path("backup"))
	rig.Write(t, f.Path("short"), whole[:len(whole)-1], 0o600)
	try := func(dir, backup, key string) rig.Result {
		return f.Run("server", "--listen", rig.FreeAddress(t), "--data-dir", dir, "--restore", f.Path(backup), "--seal-key", key)
	}
	try(f.Path("new"), "short", f.Path("kept.key")).Refused(t, "short is cut short or damaged")
	try(f.Path("new"), "backup", other.Path("data/seal.key")).Refused(t, "was not sealed with the key")
	try(f.Path("new"), "backup", f.Path("new/seal.key")).Refused(t, "no such file", "pass the seal.key")
	try(f.Path("new"), "kept.key", f.Path("kept.key")).Refused(t, "is not a backup")
	_, err := os.Stat(f.Path("new"))
	rig.Equal(t, "whether the data directory is absent", errors.Is(err, fs.ErrNotExist), true)

	rig.Write(t, f.Path("keyed/seal.key"), rig.Read(other.Path("data/seal.key")), 0o600)
	try(f.Path("keyed"), "backup", f.Path("kept.key")).Refused(t, "keyed/seal.key is not the backup's key")

	f.Run("backup", f.Path("kept.key")).Refused(t, "exists and is not a backup")
	f.Server.Terminate(rig.Patience)
	f.Run("backup", f.Path("backup")).Refused(t, "cannot reach")
	rig.Equal(t, "the earlier backup", rig.Read(f.Path("backup")), whole)
	other.Server.Terminate(rig.Patience)
	try(f.Path("data"), "backup", f.Path("kept.key")).Refused(t, "holds a fleet", "leave out --restore")
	try(other.Path("data"), "backup", f.Path("kept.key")).Refused(t, "another fleet than the backup")
	f.Restart()
	rig.Equal(t, "whether the pool is paused", f.Pool("worker").GetPaused(), false)

	// A server that keeps starting on an etcd that was lost leaves that empty for the restore.
	f.Server.Terminate(rig.Patience)
	etcd := rig.StartEtcd(t)
	f.Run(append(slices.Clone(f.Server.Args), "--etcd", etcd, "--seal-key", f.Path("kept.key"))...).Refused(t, "restore a backup with --restore")
	restore(t, f, "--etcd", etcd)
}
