package test

import (
	"os"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestAPathThroughAFileBlocksBeforeAnyDrainAndClearsWithItsConfig(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	rig.Write(t, n.Root+"/home/core/test", "a file", 0o644)
	clash := rig.Config("clash", rig.Files("/home/core/test/test", "x"))
	f.Apply(clash)
	rig.Eventually(t, "the node is blocked", func() bool { return f.Pool("worker").GetBlockedCount() == 1 })
	rig.Contains(t, n.Status().GetMessage(), "/home/core/test is a file")
	rig.Equal(t, "conditions", f.Conditions(), "Updating:NodesBlocked Degraded:NodesBlocked")
	rig.Equal(t, "failures", f.Pool("worker").GetFailedCount(), 0)

	f.OK("delete", "config", "clash", "--wait")
	rig.Equal(t, "conditions", f.Conditions(), "Updated:AllNodesDone")
	rig.Equal(t, "series", len(f.Series("lockstep_node_blocked")), 0)
	rig.Equal(t, "hooks run", len(f.HookLog()), 0)

	// Mending the machine works as well as mending the config.
	f.Apply(clash)
	rig.Eventually(t, "the node is blocked", func() bool { return f.Pool("worker").GetBlockedCount() == 1 })
	rig.Must(t, os.Remove(n.Root+"/home/core/test"))
	f.Settle()
	rig.Equal(t, "the file", n.Read("/home/core/test/test"), "x")
}

func TestACorrectedConfigReplacesAFailedOneWithNoHandOnTheNode(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Hook("pre-reboot", "20-check", `[ "$LOCKSTEP_TO" != "$(cat "$LOCKSTEP_ROOT.bad")" ]`)
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "bad")))
	bad := f.Pool("worker").GetTarget()
	rig.Write(t, n.Root+".bad", bad, 0o600)
	f.OK("rollout", "resume", "worker")
	n.Await(phase.RolledBack)
	rig.Equal(t, "events", n.Phases(bad), "Fetched Granted Drained Staged Failed RolledBack")

	// Neither a restart nor a reboot makes it try the rejected target again.
	n.Kill()
	rig.Write(t, n.Root+"/proc/sys/kernel/random/boot_id", "another\n", 0o644)
	n.Start()
	rig.Eventually(t, "it is back", func() bool { return n.Status().GetBootId() == "another" })
	rig.Steadily(t, "it rests", func() bool { return n.Status().GetPhase() == phase.RolledBack })

	f.Roll(rig.Config("a", rig.Files("/etc/a", "good")))
	rig.Equal(t, "the file", n.Read("/etc/a"), "good")
	f.OK("rollout", "undo", "--to", "1", "--wait")
	rig.Equal(t, "the file after an undo", n.Read("/etc/a"), rig.Absent)
}

func TestAnImageThatFailsItsHealthCheckIsNeverReportedAsRunning(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	old, image := n.Status().GetCurrent(), "registry.example/os@sha256:"+strings.Repeat("a", 64)
	n.Hook("health", "os", `! grep -q sha256 "$LOCKSTEP_ROOT/run/os-image"`)
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 2s}"), rig.Config("os", "osImageURL: "+image, rig.Files("/etc/a", "for the new OS")))
	rig.Eventually(t, "it rolls back", func() bool {
		status := n.Status()
		rig.Equal(t, "its current", status.GetCurrent(), old)
		return status.GetPhase() == phase.RolledBack
	})
	rig.Equal(t, "image and files", []string{n.Read("/run/os-image"), n.Read("/etc/a")}, []string{"sandbox\n", rig.Absent})
	rig.Equal(t, "reboots", strings.Count(n.Read("/var/log/sandbox.log"), "reboot\n"), 2)
}

func TestAPowerCutAfterTheDrainDrainsAndStagesAgain(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	image := "registry.example/os@sha256:" + strings.Repeat("a", 64)
	n.Shut("pre-reboot")
	f.Apply(rig.Config("os", "osImageURL: "+image))
	n.AwaitHook("pre-reboot")
	n.Kill()
	rig.Write(t, n.Root+"/proc/sys/kernel/random/boot_id", "another\n", 0o644)
	rig.Must(t, os.Remove(n.Root+"/var/lib/sandbox/boot.json")) // It holds the staged deployment.
	n.Open("pre-reboot")
	n.Start()
	f.Settle()
	rig.Equal(t, "the image", n.Read("/run/os-image"), image+"\n")
	rig.Equal(t, "drains", strings.Count(strings.Join(f.HookLog(), "\n"), "n1 drain"), 2)
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
}

func TestAPlanThatGrewCostlierIsAbandonedAndMadeAgain(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Roll(rig.Pool("worker", "rollout: {drift: Repair}"), rig.Config("a", rig.Files("/etc/a", "a")))
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("secret", rig.Files("/var/lib/kubelet/config.json", "{}")))
	n.Await(phase.Fetched)
	rig.Write(t, n.Root+"/etc/a", "edited while it waited", 0o644)
	f.OK("rollout", "resume", "worker")
	f.Settle()
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), "Fetched Granted Abandoned "+rig.WholeUpdate)
	rig.Equal(t, "the file", n.Read("/etc/a"), "a")
}

func TestANodeThatLostItsJournalKeepsItsSlotAndUndrains(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Shut("pre-reboot")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	n.AwaitHook("pre-reboot")
	n.Kill()
	journal := n.Root + "/var/lib/lockstep/journal.json"
	rig.Write(t, journal, `{"format": 1, "attem`, 0o600)
	rig.Execute(t, rig.Command(t, "lockstep-node", n.Args...)).Refused(t, "journal.json is damaged")
	rig.Write(t, journal, `{"format": 2}`, 0o600)
	rig.Execute(t, rig.Command(t, "lockstep-node", n.Args...)).Refused(t, "has format 2")

	rig.Must(t, os.Remove(journal))
	f.OK("delete", "config", "a")
	rig.Equal(t, "updating", f.Pool("worker").GetUpdatingCount(), 1)
	n.Start()
	f.Settle()
	rig.Equal(t, "hooks", f.HookLog(), []string{"n1 drain", "n1 pre-reboot", "n1 undrain"})
}

func TestAConfigThatBreaksTheUndrainCanBeDeleted(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Hook("undrain", "05-needs", `[ ! -e "$LOCKSTEP_ROOT/etc/bad" ]`)
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 1s}"), rig.Config("bad", rig.Files("/etc/bad", "x")))
	rig.Eventually(t, "the undrain fails", func() bool { return len(f.Series("lockstep_node_undrain_failing")) == 1 })
	f.OK("rollout", "pause", "worker")
	f.OK("delete", "config", "bad")
	n.Await(phase.Fetched)
	rig.Equal(t, "the slot, while it is still drained", n.Status().GetSlotPool(), "worker")
	f.OK("rollout", "resume", "worker")
	f.Settle()
	rig.Equal(t, "hooks", f.HookLog(), []string{"n1 drain", "n1 pre-reboot", "n1 drain", "n1 pre-reboot", "n1 undrain"})
}

func TestAHealthCheckThatCannotRunBlocksTheNode(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	rig.Write(t, n.Root+".hooks/health.d/check", "#!/bin/sh\r\ntrue\r\n", 0o755)
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	rig.Eventually(t, "the node is blocked", func() bool { return f.Pool("worker").GetBlockedCount() == 1 })
	rig.Contains(t, n.Status().GetMessage(), "health.d/check: cannot be run", "CRLF")
	n.Hook("health", "check", `[ -e "$LOCKSTEP_ROOT/etc/a" ]`)
	f.Settle()
	rig.Contains(t, f.OK("get", "events"), "already fail, and must pass afterwards: check")
}

func TestARollbackThatCannotFinishRestoresTheRestAndSaysSo(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	rig.Write(t, n.Root+"/etc/app/conf", "by hand", 0o644)
	rig.Write(t, n.Root+"/etc/network", "works", 0o644)
	n.Hook("health", "wreck", `grep -q cut "$LOCKSTEP_ROOT/etc/network" || exit 0; rm -rf "$LOCKSTEP_ROOT/etc/app"; : > "$LOCKSTEP_ROOT/etc/app"; exit 1`)
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 3s}"), rig.Config("a", rig.Files("/etc/app/conf", "new", "/etc/network", "cut"), "kernelArguments: [bad]"))
	rig.Eventually(t, "the rollback fails", func() bool { return len(f.Series("lockstep_node_rollback_failing")) == 1 })
	rig.Equal(t, "the rest", []string{n.Read("/etc/network"), n.Read("/proc/cmdline")}, []string{"works", "root=LABEL=root rw\n"})
	rig.Equal(t, "its phase", n.Status().GetPhase(), phase.Failed)
	rig.Contains(t, n.Status().GetMessage(), "the rollback is failing", "/etc/app/conf")

	rig.Must(t, os.Remove(n.Root+"/etc/app"))
	n.Await(phase.RolledBack)
	rig.Equal(t, "the file", n.Read("/etc/app/conf"), "by hand")
	rig.Equal(t, "reboots, the last of them on all the old files", strings.Count(n.Read("/var/log/sandbox.log"), "reboot\n"), 3)
}

func TestAnUndrainThatGaveWayGoesOnWhileThePoolIsPaused(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Shut("balancer")
	n.Hook("undrain", "05-join", "[ ! -e "+n.Gate("balancer")+" ]")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 1s}"), rig.Config("a", rig.Files("/etc/a", "one")))
	n.Await(phase.Verified)
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "two")))
	n.Await(phase.Fetched)
	rig.Eventually(t, "the alert is still on", func() bool { return len(f.Series("lockstep_node_undrain_failing")) == 1 })
	rig.Contains(t, n.Status().GetMessage(), "the pool is paused", "the undrain is failing")

	n.Open("balancer")
	rig.Eventually(t, "it waits with no slot", func() bool { return n.Phases(f.Pool("worker").GetTarget()) == "Fetched Abandoned Fetched" })
	rig.Equal(t, "updating", f.Pool("worker").GetUpdatingCount(), 0)
	rig.Equal(t, "hooks", f.HookLog(), []string{"n1 drain", "n1 pre-reboot", "n1 undrain"})
}

func TestAnUndrainDoesNotGiveWayToTheTargetThatJustFailed(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Shut("balancer")
	n.Shut("check")
	n.Hook("undrain", "05-join", "echo try >> "+f.Path("tries")+"; [ ! -e "+n.Gate("balancer")+" ]")
	n.Hook("pre-reboot", "20-check", "while [ -e "+n.Gate("check")+" ]; do sleep 0.02; done; exit 1")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 100ms}"), rig.Config("a", rig.Files("/etc/a", "a")))
	n.AwaitHook("pre-reboot")
	f.Server.Kill()
	n.Open("check")
	rig.Eventually(t, "the undrain has long been failing", func() bool { return strings.Count(rig.Read(f.Path("tries")), "try") >= 3 })
	f.Restart()
	n.Await(phase.Failed)
	n.Open("balancer")
	n.Await(phase.RolledBack)
	rig.Equal(t, "updating", f.Pool("worker").GetUpdatingCount(), 0)
}

func TestAnAttemptThatTheNodeHasForgottenIsNotGranted(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("a", rig.Files("/etc/app/a", "a")))
	n.Await(phase.Fetched)
	n.Kill()
	rig.Must(t, os.Remove(n.Root+"/var/lib/lockstep/journal.json"))
	rig.Write(t, n.Root+"/etc/app", "in the way", 0o644)
	rig.Eventually(t, "it is offline", func() bool { return !n.Status().GetConnected() })
	f.OK("rollout", "resume", "worker")
	n.Start()
	rig.Eventually(t, "it is blocked", func() bool { return f.Pool("worker").GetBlockedCount() == 1 })
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), "Fetched Abandoned")
}

func TestADrainThatComesRoundAgainCanBeSkipped(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Shut("pre-reboot")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	n.AwaitHook("pre-reboot")
	n.Kill()
	rig.Write(t, n.Root+"/proc/sys/kernel/random/boot_id", "another\n", 0o644)
	n.Hook("drain", "20-stuck", "exit 1")
	n.Open("pre-reboot")
	n.Start()
	rig.Eventually(t, "the drain fails", func() bool { return len(f.Series("lockstep_node_drain_failing")) == 1 })
	f.OK("node", "skip-drain", "n1")
	f.Settle()
}

func TestAFailingHealthCheckShowsBeforeItsTimeIsUp(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	m.Hook("health", "10-db", "[ -e $LOCKSTEP_ROOT/etc/a -a -e "+m.Gate("health")+" ] || exit 0; echo no replica; exit 1")
	m.Shut("health")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	m.AwaitMessage("not healthy yet: health.d/10-db: exit status 1: no replica")
	rig.Contains(t, f.OK("status"), "no replica")
	m.Open("health")
	f.Settle()
	rig.Equal(t, "its message afterwards", m.Status().GetMessage(), "")
}

// The first release refuses any format but 1. It would put the files back, leave the packages, and say RolledBack.
func TestTheJournalShutsOutAnOldDaemonOnlyWhilePackagesChange(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	const journal = "/var/lib/lockstep/journal.json"
	n.Hook("health", "wait", `! grep -q app "$LOCKSTEP_ROOT/var/lib/sandbox/packages" || [ ! -e `+n.Gate("health")+` ]`)
	n.Shut("health")
	f.Apply("variant: lockstep\nversion: 1.0.0\nname: app\npools: [worker]\npackages: [app]\n")
	n.AwaitMessage("health.d/wait")
	rig.Contains(t, n.Read(journal), `"format": 2`)
	n.Open("health")
	f.Settle()
	rig.Contains(t, n.Read(journal), `"format": 1`)
}
