package test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
)

func (m *machine) awaitDrift(paths ...string) {
	m.t.Helper()
	eventually(m.t, m.name+" reports drift in "+strings.Join(paths, ", "), func() bool { return slices.Equal(m.status().GetDrifted(), paths) })
}

func TestDriftIsReportedAndClearsByItself(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	f.roll(config("a", files("/etc/app/a", "one", "/etc/b", "two")),
		config("unit", ignition(`systemd: {units: [{name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target\n"}]}`)))
	wants := n.root + "/etc/systemd/system/a.target.wants"

	write(t, n.root+"/etc/app/a", "ONE", 0o644)
	write(t, n.root+"/etc/app/theirs", "not managed", 0o644)
	n.awaitDrift("/etc/app/a")
	must(t, os.Chmod(n.root+"/etc/b", 0o600))
	must(t, os.Rename(wants, wants+".away"))
	n.awaitDrift("/etc/app/a", "/etc/b", "/etc/systemd/system/app.service")
	contains(t, f.ok("status"), "1 drifted")
	equal(t, "series", f.series("lockstep_node_drifted_paths"), []string{`lockstep_node_drifted_paths{node="n1",pool="worker"} 3`})
	equal(t, "conditions", f.conditions(), "Updated:AllNodesDone")
	equal(t, "the file", n.read("/etc/app/a"), "ONE")

	write(t, n.root+"/etc/b", "two", 0o644)
	must(t, os.Rename(wants+".away", wants))
	must(t, os.Rename(n.root+"/etc/app", n.root+"/etc/app.old"))
	n.awaitDrift("/etc/app/a")
	write(t, n.root+"/etc/app/a", "one", 0o644)
	n.awaitDrift()
	equal(t, "series", len(f.series("lockstep_node_drifted_paths")), 0)

	// What changes while the daemon is down is found when it starts, and the next update puts it right.
	n.terminate(promptly)
	must(t, os.Remove(n.root+"/etc/b"))
	n.start()
	n.awaitDrift("/etc/b")
	f.roll(config("c", files("/etc/c", "three")))
	equal(t, "the file and the drift", append(n.status().GetDrifted(), n.read("/etc/b")), []string{"two"})
}

func TestRepairTakesASlotLikeAnyUpdate(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	nodes := f.join(2)
	f.roll(pool("worker", "rollout: {drift: Repair}"), config("a", files("/etc/a", "a")))
	target, hooks := f.pool("worker").GetTarget(), len(f.hookLog())

	f.ok("rollout", "pause", "worker")
	write(t, nodes[0].root+"/etc/a", "by hand", 0o644)
	nodes[0].await(phase.Fetched)
	equal(t, "its message", nodes[0].status().GetMessage(), "waiting: the pool is paused; drifted: /etc/a")
	write(t, nodes[0].root+"/etc/a", "a", 0o644)
	nodes[0].await(phase.Abandoned)

	for _, n := range nodes {
		write(t, n.root+"/etc/a", "by hand", 0o644)
		n.await(phase.Fetched)
	}
	f.ok("rollout", "resume", "worker")
	f.settle()
	equal(t, "hooks", f.hookLog()[hooks:], []string{"n1 drain", "n1 pre-reboot", "n1 undrain", "n2 drain", "n2 pre-reboot", "n2 undrain"})
	equal(t, "the files", nodes[0].read("/etc/a")+nodes[1].read("/etc/a"), "aa")
	steadily(t, "there is one repair", func() bool { return nodes[1].phases(target) == wholeUpdate+" "+wholeUpdate })
}

func TestANodeTellsWhereItStandsWithNoServer(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	status := func(flags ...string) result {
		return execute(t, command(t, "lockstep-node", append([]string{"status", "--root", n.root}, flags...)...))
	}
	old := n.status().GetCurrent()
	contains(t, status().stdout, "Node:           n1", "Last attempt:   Done "+old)

	n.shut("drain")
	f.apply(config("a", files("/etc/a", "a")))
	target := f.pool("worker").GetTarget()
	n.awaitHook("drain")
	f.server.kill()
	n.open("drain")
	n.awaitLog("msg=Drained")
	type standing struct {
		Current, Target, Phase string
		Open                   bool
		Unacknowledged         []string
	}
	var got standing
	must(t, json.Unmarshal([]byte(status("-o", "json").stdout), &got))
	equal(t, "its status", got, standing{old, target, "PHASE_DRAINED", true, []string{"PHASE_DRAINED"}})
	status("--root", t.TempDir()).refused(t, "there is no node in")
}

func TestRetryingAFailedRepairThatWasDoneByHandClearsIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	f.roll(pool("worker", "rollout: {drift: Repair}"), config("a", files("/etc/a", "a")))
	n.hook("pre-reboot", "20-no", "exit 1")
	write(t, n.root+"/etc/a", "by hand", 0o644)
	n.await(phase.RolledBack)
	write(t, n.root+"/etc/a", "a", 0o644)
	n.awaitDrift()
	equal(t, "failures", f.pool("worker").GetFailedCount(), 1)
	f.ok("node", "retry", "n1")
	eventually(t, "the failure is gone", func() bool { return f.conditions() == "Updated:AllNodesDone" })
}
