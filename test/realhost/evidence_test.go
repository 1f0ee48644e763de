//go:build realhost

package realhost

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestAServiceThatIsDownIsNeitherDoneNorRolledBack(t *testing.T) {
	t.Parallel()
	c := withApp(t, "{path: /etc/quits.conf, "+restart("quits.service")+"}, {path: /etc/spoils.conf, "+restart("spoils.service")+"}, ", "")
	c.define("quits.service", service("ExecStart=/bin/sh -c '[ -e /etc/quits.conf ] || exec sleep infinity'"))
	c.define("spoils.service", service("ExecStart=/bin/sh -c '[ ! -e /etc/spoils.conf ] || touch /run/spoilt; [ ! -e /run/spoilt ] && exec sleep infinity'"))
	c.sh("systemctl daemon-reload; systemctl start quits spoils")

	t.Log("one that its new config makes exit with success")
	c.breaks("quits", "quits.service has stopped", "quits")

	t.Log("one that the old files do not bring back")
	c.Fleet.Apply(rig.Config("bad", rig.Files("/etc/spoils.conf", "")))
	c.Await(phase.Failed)
	rig.Eventually(t, "the old files are back", func() bool { return c.sh("ls /etc/spoils.conf 2>/dev/null || true") == "" })
	c.AwaitMessage("spoils.service has failed")
	rig.Steadily(t, "the node keeps its slot", func() bool { return c.Status().GetPhase() == phase.Failed && c.Status().GetSlotPool() == "worker" })
	c.sh("rm /run/spoilt")
	c.Await(phase.RolledBack)
	c.expect("systemctl is-active spoils", "active")
}

func TestADropInForEveryUnitLeavesLockstepsOwnAlone(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	f.Apply(rig.Config("harden", rig.Files("/etc/systemd/system/lockstep-.service.d/a.conf", "[Service]\nProtectSystem=strict\n")))
	c.AwaitMessage("what rolls a bad config back")

	f.Apply(rig.Config("harden", rig.Files("/etc/systemd/system/service.d/a.conf", "[Service]\nProtectSystem=strict\n",
		"/etc/systemd/system/timer.d/a.conf", "[Unit]\nConditionPathExists=/nothing\n")))
	target := f.Pool("worker").GetTarget()
	rig.Eventually(t, "the attempt has ended", func() bool { // Whether the machine's own services bear it is their affair.
		return strings.HasSuffix(c.Phases(target), "Done") || strings.HasSuffix(c.Phases(target), "RolledBack")
	})
	rig.Contains(t, c.Phases(target), "Rebooting")
	c.expect("systemctl show -P ProtectSystem lockstep-node lockstep-guard | xargs", "no no")
	drop(f, "harden")
	c.expect("find /etc/systemd/system -name a.conf", "")
}

func TestARulesJobIsWaitedFor(t *testing.T) {
	t.Parallel()
	c := withApp(t, "{path: /etc/job.conf, "+restart("job.service")+"}, ", "")
	f := c.Fleet
	c.define("job.service", "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'touch /run/began; sleep $(cat /etc/job.conf); cp /etc/job.conf /var/job'\n")
	c.sh("systemctl daemon-reload")

	t.Log("past healthTimeout, and while systemd executes itself again")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"), rig.Config("job", rig.Files("/etc/job.conf", "16")))
	c.sh("until [ -e /run/began ]; do sleep 0.1; done; systemctl daemon-reexec")
	f.Settle()
	c.expect("cat /var/job", "16")

	t.Log("in an update that reboots")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 30s}"))
	f.Roll(rig.Config("job", rig.Files("/etc/job.conf", "0", "/etc/reboots", "")))
	c.expect("cat /var/job", "0")

	t.Log("one that has no limit of its own gets drainTimeout, and the rollback names it")
	c.define("job.service", "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'sleep $(cat /etc/job.conf)'\n")
	c.sh("systemctl daemon-reload")
	c.rollsBack(1, rig.Pool("worker", "rollout: {healthTimeout: 5s, drainTimeout: 5s}"), rig.Config("job", rig.Files("/etc/job.conf", "infinity", "/etc/reboots", "")))
	rig.Contains(t, f.OK("get", "events"), "the rollback stopped what had not finished starting: job.service")
}

func TestAUnitThatDisablesItselfIsKept(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	f.Roll(rig.Config("files", rig.Files("/run/a", "", "/tmp/b", "")), rig.Config("once", rig.Ignition(units(unit("once.service",
		service("Type=oneshot", "ExecStart=/bin/touch /var/done", "ExecStart=/bin/systemctl disable once.service"), "enabled: true")))))
	all[0].expect("ls /var/done; systemctl is-enabled once", "/var/done\ndisabled")
}
