package test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestDriftIsReportedAndClearsByItself(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Roll(rig.Config("a", rig.Files("/etc/app/a", "one", "/etc/b", "two")),
		rig.Config("unit", rig.Ignition(`systemd: {units: [{name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target\n"}]}`)))
	wants := n.Root + "/etc/systemd/system/a.target.wants"

	rig.Write(t, n.Root+"/etc/app/a", "ONE", 0o644)
	rig.Write(t, n.Root+"/etc/app/theirs", "not managed", 0o644)
	n.AwaitDrift("/etc/app/a")
	rig.Must(t, os.Chmod(n.Root+"/etc/b", 0o600))
	rig.Must(t, os.Rename(wants, wants+".away"))
	n.AwaitDrift("/etc/app/a", "/etc/b", "/etc/systemd/system/app.service")
	rig.Contains(t, f.OK("status"), "1 drifted")
	rig.Equal(t, "series", f.Series("lockstep_node_drifted_paths"), []string{`lockstep_node_drifted_paths{node="n1",pool="worker"} 3`})
	rig.Equal(t, "conditions", f.Conditions(), "Updated:AllNodesDone")
	rig.Equal(t, "the file", n.Read("/etc/app/a"), "ONE")

	rig.Write(t, n.Root+"/etc/b", "two", 0o644)
	rig.Must(t, os.Rename(wants+".away", wants))
	rig.Must(t, os.Rename(n.Root+"/etc/app", n.Root+"/etc/app.old"))
	n.AwaitDrift("/etc/app/a")
	rig.Write(t, n.Root+"/etc/app/a", "one", 0o644)
	n.AwaitDrift()
	rig.Equal(t, "series", len(f.Series("lockstep_node_drifted_paths")), 0)

	// What changes while the daemon is down is found when it starts, and an update of something else leaves it.
	n.Terminate(promptly)
	rig.Must(t, os.Remove(n.Root+"/etc/b"))
	n.Start()
	n.AwaitDrift("/etc/b")
	f.Roll(rig.Config("c", rig.Files("/etc/c", "three")))
	rig.Equal(t, "the file and the drift", append(n.Status().GetDrifted(), n.Read("/etc/b")), []string{"/etc/b", rig.Absent})
}

func TestRepairTakesASlotLikeAnyUpdate(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	f.Roll(rig.Pool("worker", "rollout: {drift: Repair}"), rig.Config("a", rig.Files("/etc/a", "a")))
	target, hooks := f.Pool("worker").GetTarget(), len(f.HookLog())

	f.OK("rollout", "pause", "worker")
	rig.Write(t, nodes[0].Root+"/etc/a", "by hand", 0o644)
	nodes[0].Await(phase.Fetched)
	rig.Equal(t, "its message", nodes[0].Status().GetMessage(), "waiting: the pool is paused; drifted: /etc/a")
	rig.Write(t, nodes[0].Root+"/etc/a", "a", 0o644)
	nodes[0].Await(phase.Abandoned)

	for _, n := range nodes {
		rig.Write(t, n.Root+"/etc/a", "by hand", 0o644)
		n.Await(phase.Fetched)
	}
	f.OK("rollout", "resume", "worker")
	f.Settle()
	rig.Equal(t, "hooks", f.HookLog()[hooks:], []string{"n1 drain", "n1 pre-reboot", "n1 undrain", "n2 drain", "n2 pre-reboot", "n2 undrain"})
	rig.Equal(t, "the files", nodes[0].Read("/etc/a")+nodes[1].Read("/etc/a"), "aa")
	rig.Steadily(t, "there is one repair", func() bool { return nodes[1].Phases(target) == rig.WholeUpdate+" "+rig.WholeUpdate })
}

func TestANodeTellsWhereItStandsWithNoServer(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	status := func(flags ...string) rig.Result {
		return rig.Execute(t, rig.Command(t, "lockstep-node", append([]string{"status", "--root", n.Root}, flags...)...))
	}
	old := n.Status().GetCurrent()
	rig.Contains(t, status().Stdout, "Node:           n1", "Last attempt:   Done "+old)

	n.Shut("drain")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	target := f.Pool("worker").GetTarget()
	n.AwaitHook("drain")
	f.Server.Kill()
	n.Open("drain")
	n.AwaitLog("msg=Drained")
	type standing struct {
		Current, Target, Phase string
		Open                   bool
		Unacknowledged         []string
	}
	var got standing
	rig.Must(t, json.Unmarshal([]byte(status("-o", "json").Stdout), &got))
	rig.Equal(t, "its status", got, standing{old, target, "PHASE_DRAINED", true, []string{"PHASE_DRAINED"}})
	status("--root", t.TempDir()).Refused(t, "there is no node in")
}

func TestRetryingAFailedRepairThatWasDoneByHandClearsIt(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Roll(rig.Pool("worker", "rollout: {drift: Repair}"), rig.Config("a", rig.Files("/etc/a", "a")))
	n.Hook("pre-reboot", "20-no", "exit 1")
	rig.Write(t, n.Root+"/etc/a", "by hand", 0o644)
	n.Await(phase.RolledBack)
	rig.Write(t, n.Root+"/etc/a", "a", 0o644)
	n.AwaitDrift()
	rig.Equal(t, "failures", f.Pool("worker").GetFailedCount(), 1)
	f.OK("node", "retry", "n1")
	rig.Eventually(t, "the failure is gone", func() bool { return f.Conditions() == "Updated:AllNodesDone" })
}
