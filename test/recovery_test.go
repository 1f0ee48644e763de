package test

import (
	"os"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
)

func TestAPathThroughAFileBlocksBeforeAnyDrainAndClearsWithItsConfig(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	write(t, n.root+"/home/core/test", "a file", 0o644)
	clash := config("clash", files("/home/core/test/test", "x"))
	f.apply(clash)
	eventually(t, "the node is blocked", func() bool { return f.pool("worker").GetBlockedCount() == 1 })
	contains(t, n.status().GetMessage(), "/home/core/test is a file")
	equal(t, "conditions", f.conditions(), "Updating:NodesBlocked Degraded:NodesBlocked")
	equal(t, "failures", f.pool("worker").GetFailedCount(), 0)

	f.ok("delete", "config", "clash", "--wait")
	equal(t, "conditions", f.conditions(), "Updated:AllNodesDone")
	equal(t, "series", len(f.series("lockstep_node_blocked")), 0)
	equal(t, "hooks run", len(f.hookLog()), 0)

	// Mending the machine works as well as mending the config.
	f.apply(clash)
	eventually(t, "the node is blocked", func() bool { return f.pool("worker").GetBlockedCount() == 1 })
	must(t, os.Remove(n.root+"/home/core/test"))
	f.settle()
	equal(t, "the file", n.read("/home/core/test/test"), "x")
}

func TestACorrectedConfigReplacesAFailedOneWithNoHandOnTheNode(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.hook("pre-reboot", "20-check", `[ "$LOCKSTEP_TO" != "$(cat "$LOCKSTEP_ROOT.bad")" ]`)
	f.ok("rollout", "pause", "worker")
	f.apply(config("a", files("/etc/a", "bad")))
	bad := f.pool("worker").GetTarget()
	write(t, n.root+".bad", bad, 0o600)
	f.ok("rollout", "resume", "worker")
	n.await(phase.RolledBack)
	equal(t, "events", n.phases(bad), "Fetched Granted Drained Staged Failed RolledBack")

	// Neither a restart nor a reboot makes it try the rejected target again.
	n.kill()
	write(t, n.root+"/proc/sys/kernel/random/boot_id", "another\n", 0o644)
	n.start()
	eventually(t, "it is back", func() bool { return n.status().GetBootId() == "another" })
	steadily(t, "it rests", func() bool { return n.status().GetPhase() == phase.RolledBack })

	f.roll(config("a", files("/etc/a", "good")))
	equal(t, "the file", n.read("/etc/a"), "good")
	f.ok("rollout", "undo", "--to", "1", "--wait")
	equal(t, "the file after an undo", n.read("/etc/a"), absent)
}

func TestAnImageThatFailsItsHealthCheckIsNeverReportedAsRunning(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	old, image := n.status().GetCurrent(), "registry.example/os@sha256:"+strings.Repeat("a", 64)
	n.hook("health", "os", `! grep -q sha256 "$LOCKSTEP_ROOT/run/os-image"`)
	f.apply(pool("worker", "rollout: {healthTimeout: 2s}"), config("os", "osImageURL: "+image, files("/etc/a", "for the new OS")))
	eventually(t, "it rolls back", func() bool {
		status := n.status()
		equal(t, "its current", status.GetCurrent(), old)
		return status.GetPhase() == phase.RolledBack
	})
	equal(t, "image and files", []string{n.read("/run/os-image"), n.read("/etc/a")}, []string{"sandbox\n", absent})
	equal(t, "reboots", strings.Count(n.read("/var/log/sandbox.log"), "reboot\n"), 2)
}

func TestAPowerCutAfterTheDrainDrainsAndStagesAgain(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	image := "registry.example/os@sha256:" + strings.Repeat("a", 64)
	n.shut("pre-reboot")
	f.apply(config("os", "osImageURL: "+image))
	n.awaitHook("pre-reboot")
	n.kill()
	write(t, n.root+"/proc/sys/kernel/random/boot_id", "another\n", 0o644)
	must(t, os.Remove(n.root+"/var/lib/sandbox/boot.json")) // It holds the staged deployment.
	n.open("pre-reboot")
	n.start()
	f.settle()
	equal(t, "the image", n.read("/run/os-image"), image+"\n")
	equal(t, "drains", strings.Count(strings.Join(f.hookLog(), "\n"), "n1 drain"), 2)
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), wholeUpdate)
}

func TestAPlanThatGrewCostlierIsAbandonedAndMadeAgain(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	f.roll(config("a", files("/etc/a", "a")))
	f.ok("rollout", "pause", "worker")
	f.apply(config("secret", files("/var/lib/kubelet/config.json", "{}")))
	n.await(phase.Fetched)
	write(t, n.root+"/etc/a", "edited while it waited", 0o644)
	f.ok("rollout", "resume", "worker")
	f.settle()
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), "Fetched Granted Abandoned "+wholeUpdate)
	equal(t, "the file", n.read("/etc/a"), "a")
}

func TestANodeThatLostItsJournalKeepsItsSlotAndUndrains(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.shut("pre-reboot")
	f.apply(config("a", files("/etc/a", "a")))
	n.awaitHook("pre-reboot")
	n.kill()
	journal := n.root + "/var/lib/lockstep/journal.json"
	write(t, journal, `{"format": 1, "attem`, 0o600)
	execute(t, command(t, "lockstep-node", n.args...)).refused(t, "journal.json is damaged")
	write(t, journal, `{"format": 2}`, 0o600)
	execute(t, command(t, "lockstep-node", n.args...)).refused(t, "has format 2")

	must(t, os.Remove(journal))
	f.ok("delete", "config", "a")
	equal(t, "updating", f.pool("worker").GetUpdatingCount(), 1)
	n.start()
	f.settle()
	equal(t, "hooks", f.hookLog(), []string{"n1 drain", "n1 pre-reboot", "n1 undrain"})
}

func TestAConfigThatBreaksTheUndrainCanBeDeleted(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.hook("undrain", "05-needs", `[ ! -e "$LOCKSTEP_ROOT/etc/bad" ]`)
	f.apply(pool("worker", "rollout: {healthTimeout: 1s}"), config("bad", files("/etc/bad", "x")))
	eventually(t, "the undrain fails", func() bool { return len(f.series("lockstep_node_undrain_failing")) == 1 })
	f.ok("rollout", "pause", "worker")
	f.ok("delete", "config", "bad")
	n.await(phase.Fetched)
	equal(t, "the slot, while it is still drained", n.status().GetSlotPool(), "worker")
	f.ok("rollout", "resume", "worker")
	f.settle()
	equal(t, "hooks", f.hookLog(), []string{"n1 drain", "n1 pre-reboot", "n1 drain", "n1 pre-reboot", "n1 undrain"})
}

func TestAHealthCheckThatCannotRunBlocksTheNode(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	write(t, n.root+".hooks/health.d/check", "#!/bin/sh\r\ntrue\r\n", 0o755)
	f.apply(config("a", files("/etc/a", "a")))
	eventually(t, "the node is blocked", func() bool { return f.pool("worker").GetBlockedCount() == 1 })
	contains(t, n.status().GetMessage(), "health.d/check: cannot be run", "CRLF")
	n.hook("health", "check", "false")
	f.settle()
	contains(t, f.ok("get", "events"), "already fail, and will not count: check")
}

func TestARollbackThatCannotFinishRestoresTheRestAndSaysSo(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	write(t, n.root+"/etc/app/conf", "by hand", 0o644)
	write(t, n.root+"/etc/network", "works", 0o644)
	n.hook("health", "wreck", `grep -q cut "$LOCKSTEP_ROOT/etc/network" || exit 0; rm -rf "$LOCKSTEP_ROOT/etc/app"; exit 1`)
	f.apply(pool("worker", "rollout: {healthTimeout: 3s}"), config("a", files("/etc/app/conf", "new", "/etc/network", "cut"), "kernelArguments: [bad]"))
	eventually(t, "the rollback fails", func() bool { return len(f.series("lockstep_node_rollback_failing")) == 1 })
	equal(t, "the rest", []string{n.read("/etc/network"), n.read("/proc/cmdline")}, []string{"works", "root=LABEL=root rw\n"})
	equal(t, "its phase", n.status().GetPhase(), phase.Failed)
	contains(t, n.status().GetMessage(), "the rollback is failing", "/etc/app/conf")

	must(t, os.Mkdir(n.root+"/etc/app", 0o755))
	n.await(phase.RolledBack)
	equal(t, "the file", n.read("/etc/app/conf"), "by hand")
	equal(t, "reboots, the last of them on all the old files", strings.Count(n.read("/var/log/sandbox.log"), "reboot\n"), 3)
}

func TestAnUndrainThatGaveWayGoesOnWhileThePoolIsPaused(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.shut("balancer")
	n.hook("undrain", "05-join", "[ ! -e "+n.gate("balancer")+" ]")
	f.apply(pool("worker", "rollout: {healthTimeout: 1s}"), config("a", files("/etc/a", "one")))
	n.await(phase.Verified)
	f.ok("rollout", "pause", "worker")
	f.apply(config("a", files("/etc/a", "two")))
	n.await(phase.Fetched)
	eventually(t, "the alert is still on", func() bool { return len(f.series("lockstep_node_undrain_failing")) == 1 })
	contains(t, n.status().GetMessage(), "the pool is paused", "the undrain is failing")

	n.open("balancer")
	eventually(t, "it waits with no slot", func() bool { return n.phases(f.pool("worker").GetTarget()) == "Fetched Abandoned Fetched" })
	equal(t, "updating", f.pool("worker").GetUpdatingCount(), 0)
	equal(t, "hooks", f.hookLog(), []string{"n1 drain", "n1 pre-reboot", "n1 undrain"})
}

func TestAnUndrainDoesNotGiveWayToTheTargetThatJustFailed(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.shut("balancer")
	n.shut("check")
	n.hook("undrain", "05-join", "echo try >> "+f.path("tries")+"; [ ! -e "+n.gate("balancer")+" ]")
	n.hook("pre-reboot", "20-check", "while [ -e "+n.gate("check")+" ]; do sleep 0.02; done; exit 1")
	f.apply(pool("worker", "rollout: {healthTimeout: 100ms}"), config("a", files("/etc/a", "a")))
	n.awaitHook("pre-reboot")
	f.server.kill()
	n.open("check")
	eventually(t, "the undrain has long been failing", func() bool { return strings.Count(read(f.path("tries")), "try") >= 3 })
	f.restart()
	n.await(phase.Failed)
	n.open("balancer")
	n.await(phase.RolledBack)
	equal(t, "updating", f.pool("worker").GetUpdatingCount(), 0)
}

func TestAnAttemptThatTheNodeHasForgottenIsNotGranted(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	f.ok("rollout", "pause", "worker")
	f.apply(config("a", files("/etc/app/a", "a")))
	n.await(phase.Fetched)
	n.kill()
	must(t, os.Remove(n.root+"/var/lib/lockstep/journal.json"))
	write(t, n.root+"/etc/app", "in the way", 0o644)
	eventually(t, "it is offline", func() bool { return !n.status().GetConnected() })
	f.ok("rollout", "resume", "worker")
	n.start()
	eventually(t, "it is blocked", func() bool { return f.pool("worker").GetBlockedCount() == 1 })
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), "Fetched Abandoned")
}

func TestADrainThatComesRoundAgainCanBeSkipped(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.shut("pre-reboot")
	f.apply(config("a", files("/etc/a", "a")))
	n.awaitHook("pre-reboot")
	n.kill()
	write(t, n.root+"/proc/sys/kernel/random/boot_id", "another\n", 0o644)
	n.hook("drain", "20-stuck", "exit 1")
	n.open("pre-reboot")
	n.start()
	eventually(t, "the drain fails", func() bool { return len(f.series("lockstep_node_drain_failing")) == 1 })
	f.ok("node", "skip-drain", "n1")
	f.settle()
}
