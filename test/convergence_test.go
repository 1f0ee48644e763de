package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const restartsApp = "files: [{path: /etc/app.conf, actions: [{type: Restart, restart: {serviceName: app.service}}]}]"

// oneNode returns a node whose health checks have a second, and whose app.service restarts with /etc/app.conf.
func oneNode(t *testing.T) (*rig.Fleet, *rig.Machine) {
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 1s}"), policy(restartsApp))
	return f, f.Join(1)[0]
}

func appConfig(text string) string { return rig.Config("app", rig.Files("/etc/app.conf", text)) }

func TestACheckThatFailedOnceBeforeTheUpdateIsNotWaived(t *testing.T) {
	t.Parallel()
	f, m := oneNode(t)
	m.Hook("health", "app", `[ -e "$LOCKSTEP_ROOT.asked" ] || { touch "$LOCKSTEP_ROOT.asked"; exit 1; }; ! grep -qs bad "$LOCKSTEP_ROOT/etc/app.conf"`)
	f.Apply(appConfig("bad"))
	m.Await(phase.RolledBack)
	rig.Equal(t, "the file", m.Read("/etc/app.conf"), rig.Absent)
	rig.Contains(t, f.Conditions(), "Degraded")
}

func TestAnIllNodeTakesItsCureAndGoesBackFromAnythingElse(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f, m := oneNode(t)
	m.Hook("health", "app", `grep -qs cure "$LOCKSTEP_ROOT/etc/app.conf"`)
	f.Apply(appConfig("something else"))
	m.AwaitMessage("tries again once its checks pass")
	rig.Equal(t, "the file", m.Read("/etc/app.conf"), rig.Absent)
	f.Roll(appConfig("cure"))
}

func TestAServiceThatExitsAfterItsRestartFailsTheUpdate(t *testing.T) {
	t.Parallel()
	f, m := oneNode(t)
	f.Apply(rig.Config("app", rig.Files("/etc/app.conf", "bad", "/run/exiting-units", "app.service")),
		policy(strings.Replace(restartsApp, "[", "[{path: /run/exiting-units, actions: [{type: None}]}, ", 1)))
	m.Await(phase.RolledBack)
	rig.Contains(t, f.OK("get", "events"), "app.service has stopped")
}

func TestARollbackKeepsItsSlotUntilTheServiceIsBack(t *testing.T) {
	t.Parallel()
	f, m := oneNode(t)
	failed := filepath.Join(m.Root, "run/failed-units")
	m.Hook("health", "spoil", `! grep -qs bad "$LOCKSTEP_ROOT/etc/app.conf" || { echo app.service > `+failed+`; exit 1; }`)
	f.Apply(appConfig("bad"))
	m.AwaitMessage("app.service has failed")
	rig.Steadily(t, "the node keeps its slot", func() bool { return m.Status().GetPhase() == phase.Failed && m.Status().GetSlotPool() == "worker" })
	rig.Equal(t, "the file", m.Read("/etc/app.conf"), rig.Absent)
	rig.Must(t, os.Remove(failed))
	m.Await(phase.RolledBack)
}

func TestARollbackThatCannotConvergeGivesWayToANewerTarget(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f, m := oneNode(t)
	m.Hook("health", "app", `cd "$LOCKSTEP_ROOT"; ! grep -qs bad etc/app.conf || touch spoilt; [ ! -e spoilt ] || grep -qs cure etc/app.conf`)
	f.Apply(appConfig("bad"))
	bad := f.Pool("worker").GetTarget()
	m.Await(phase.Failed)

	t.Log("but not to one that blocks the node")
	f.Apply(rig.Config("app", rig.Files("/etc/passwd/a", "")))
	rig.Steadily(t, "the rollback goes on", func() bool { return m.Status().GetPhase() == phase.Failed })
	rig.Eventually(t, "the node has looked at the target", func() bool {
		blobs, _ := filepath.Glob(filepath.Join(m.Root, "var/lib/lockstep/blobs/*"))
		return slices.ContainsFunc(blobs, func(blob string) bool { return strings.Contains(rig.Read(blob), "/etc/passwd/a") })
	})
	m.Terminate(rig.Patience)
	m.Start()

	f.Apply(appConfig("cure"))
	m.Await(phase.Done)
	rig.Equal(t, "the bad config's events", m.Phases(bad), "Fetched Granted Staged Failed Abandoned")
	rig.Equal(t, "the file", m.Read("/etc/app.conf"), "cure")
}

func TestACheckThatPassesOnlyInServiceJudgesTheUpdateAndItsRollback(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f, m := oneNode(t)
	m.Hook("drain", "mark", `touch "$LOCKSTEP_ROOT/drained"`)
	m.Hook("undrain", "mark", `rm -f "$LOCKSTEP_ROOT/drained"`)
	m.Hook("health", "serves", `cd "$LOCKSTEP_ROOT"; ! grep -qs bad etc/a || touch spoilt; [ ! -e drained ] && [ ! -e spoilt ]`)
	f.Roll(rig.Config("a", rig.Files("/etc/a", "good")))
	f.Apply(rig.Config("a", rig.Files("/etc/a", "bad")))
	m.AwaitMessage("the rollback is failing")
	rig.Contains(t, m.Status().GetMessage(), "health.d/serves")
	rig.Must(t, os.Remove(filepath.Join(m.Root, "spoilt")))
	m.Await(phase.RolledBack)
}

func TestAnUndrainHookThatGoesWithItsConfigRunsOnceMore(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Machine("n1")
	m.Args = m.Args[:slices.Index(m.Args, "--hooks-dir")]
	m.Start()
	m.Await(phase.Done)
	hook := func(kind, command string) string {
		return `{path: /etc/lockstep/hooks/` + kind + `.d/balancer, mode: 0755, contents: {source: "data:,%23!/bin/sh%0A` + command + `%20$LOCKSTEP_ROOT/out"}}`
	}
	f.Roll(rig.Config("hooks", rig.Ignition("storage: {files: ["+hook("drain", "touch")+", "+hook("undrain", "rm%20-f")+"]}")))
	f.OK("delete", "config", "hooks", "--wait")
	rig.Equal(t, "events", m.Phases(f.Pool("worker").GetTarget()), "Fetched Done "+rig.WholeUpdate)
	rig.Equal(t, "the mark of the drain", m.Read("/out"), rig.Absent)
}

func TestARebootDoesNotSwallowARulesJob(t *testing.T) {
	t.Parallel()
	f, m := oneNode(t)
	rig.Write(t, filepath.Join(m.Root, "etc/systemd/system/app.service"), "[Service]\nType=oneshot\nExecStart=/bin/true\n", 0o644)
	f.Roll(rig.Config("app", "kernelArguments: [a]", rig.Files("/etc/app.conf", "new")))
	_, afterBoot, _ := strings.Cut(m.Read("/var/log/sandbox.log"), "reboot\n")
	rig.Contains(t, afterBoot, "restart app.service")
}

func TestADrainHookThatSaysNotNowGivesTheSlotBack(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	busy, backup := nodes[0], f.Path("backup")
	rig.Write(t, backup, "", 0o600)
	busy.Hook("drain", "backup", "[ ! -e "+backup+" ] || { echo a backup is running; exit 75; }")
	f.Apply(versioned("1"))
	busy.AwaitMessage("a backup is running")
	rig.Eventually(t, "the other node has the config", func() bool { return nodes[1].Phases(f.Pool("worker").GetTarget()) == rig.WholeUpdate })
	rig.Must(t, os.Remove(backup))
	f.Settle()
}

func TestTheWayOutOfADamagedLedgerWorks(t *testing.T) {
	t.Parallel()
	f, m := oneNode(t)
	f.Roll(appConfig("one"))
	m.Terminate(rig.Patience)
	blobs, err := filepath.Glob(filepath.Join(m.Root, "var/lib/lockstep/blobs/*"))
	rig.Must(t, err)
	for _, blob := range blobs {
		if strings.Contains(rig.Read(blob), `"want"`) {
			rig.Must(t, os.Truncate(blob, 10))
		}
	}
	m.Start()
	f.Apply(appConfig("two"))
	journal := filepath.Join(m.Root, "var/lib/lockstep/journal.json")
	m.AwaitMessage("stop lockstep-node, delete " + journal + " and start it again")
	m.Terminate(rig.Patience)
	rig.Must(t, os.Remove(journal))
	m.Start()
	f.Settle()
	rig.Equal(t, "the file", m.Read("/etc/app.conf"), "two")
}

func TestFilesThatTheBootTakesAwayFailNoUpdate(t *testing.T) {
	t.Parallel()
	f, m := oneNode(t)
	m.Hook("health", "boot", `rm -f "$LOCKSTEP_ROOT/tmp/a"`)
	f.Roll(rig.Config("a", rig.Files("/tmp/a", "a", "/run/b", "b")))
	rig.Equal(t, "events", m.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
}
