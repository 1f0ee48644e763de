//go:build realhost

package realhost

import (
	"strconv"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// inhibit has a transient unit hold one of logind's locks on shutdown, while it runs a script.
func (c *container) inhibit(who, mode, script string) {
	c.t.Helper()
	c.put("/"+who, "#!/bin/sh\n"+script+"\n")
	c.sh("systemd-run --quiet --unit " + who + " systemd-inhibit --what shutdown --why 'it is busy' --who " + who + " --mode " + mode + " /" + who)
	c.await(who+" has its lock", "systemd-inhibit --list | grep "+who)
}

// kubelet holds a delay lock as the real one does: until it has heard of the shutdown, and has had a moment to stop its pods.
const kubelet = `until busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PreparingForShutdown | grep -q true
do sleep 0.1; done
sleep 1; systemctl is-system-running >/graceful`

func TestARebootWaitsForTheBootAndForLocks(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.define("cloud-final.service", service("Type=oneshot", "ExecStart=/bin/sh -c 'until rm /provisioned; do sleep 0.1; done 2>/dev/null'"))
	boot := c.bootID()
	_, _ = c.try("systemctl enable cloud-final && systemctl reboot") // The reboot may take the shell with it.
	c.await("the next boot is under way", "! grep "+boot+" /proc/sys/kernel/random/boot_id && systemctl is-active systemd-logind lockstep-node")
	boot = c.bootID()
	c.inhibit("apt", "block", "exec sleep infinity")
	c.inhibit("kubelet", "delay", kubelet)
	// With this, `systemctl reboot` would be a soft one.
	c.sh("systemctl disable --no-reload cloud-final && mkdir /run/nextroot && mount --bind / /run/nextroot")

	f.Apply(rig.Config("reboot", rig.Files("/etc/needs-a-reboot", "1")))
	c.AwaitMessage("the reboot waits: the machine is still booting")
	c.sh("touch /provisioned")
	c.AwaitMessage("the reboot waits: apt holds a lock on shutdown (it is busy)")
	rig.Equal(t, "boot", c.bootID(), boot)
	c.sh("systemctl stop --no-block apt")
	f.Settle()
	rig.Equal(t, "rebooted", c.bootID() != boot, true)
	c.expect("cat /graceful", "running")

	t.Log("a lock that is never released holds the reboot up for drainTimeout")
	c.inhibit("desktop", "block", "exec sleep infinity")
	f.Roll(rig.Pool("worker", "rollout: {healthTimeout: 20s, drainTimeout: 2s}"), rig.Config("reboot", rig.Files("/etc/needs-a-reboot", "2")))
	rig.Contains(t, f.OK("get", "events"), "it rebooted although desktop holds a lock on shutdown")
}

// softReboot returns once the machine has begun to start its units again, or has had a real reboot as well.
func (c *container) softReboot() {
	c.t.Helper()
	const start = "cat /proc/sys/kernel/random/boot_id; systemctl show --value -p SoftRebootsCount"
	before := c.sh(start)
	_, _ = c.try("systemctl start --no-block --job-mode replace-irreversibly soft-reboot.target") // It may take the shell with it.
	rig.Eventually(c.t, "the soft reboot is over", func() bool {
		now, err := c.try(start)
		return err == nil && now != before
	})
}

func TestASoftRebootInAnUpdateLosesNothing(t *testing.T) {
	t.Parallel()
	f := rig.NewFleetAt(t, bridgeAddress(t))
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 30s, confirmTimeout: 15s}"))
	c := newContainer(t, f, "n1")
	c.image = "debian-13" // Debian 12 has no soft reboot.
	c.boot()
	c.install(f.Address)
	change := func(n int) string { return rig.Config("reboot", rig.Files("/etc/needs-a-reboot", strconv.Itoa(n))) }

	t.Log("after the drain it may bring the workloads back, so the node drains again")
	boot := c.bootID()
	c.put("/etc/lockstep/hooks/drain.d/count", "#!/bin/sh\necho drained >>/drains\n")
	c.put("/etc/lockstep/hooks/pre-reboot.d/gate", "#!/bin/sh\n[ -e /reached ] || { touch /reached; exec sleep infinity; }\n")
	c.put("/etc/lockstep/hooks/health.d/gate", "#!/bin/sh\n[ ! -e /shut ] || { touch /checking; exit 1; }\n")
	c.define("apt.service", "[Unit]\nConditionPathExists=/hold\nBefore=lockstep-node.service\n"+service(
		"ExecStart=systemd-inhibit --what shutdown --who apt sleep infinity",
		"ExecStartPost=/bin/sh -c 'until systemd-inhibit --list | grep -q apt; do sleep 0.1; done'"))
	c.sh("touch /hold; systemctl enable apt")
	f.Apply(change(1))
	c.await("the drain is over", "test -e /reached")
	c.softReboot()
	c.AwaitMessage("apt holds a lock")
	c.expect("cat /drains", "drained\ndrained")

	t.Log("after the switch it does not pass for the reboot")
	c.sh("rm /hold; touch /shut")
	c.softReboot()
	c.await("it checks its health", "test -e /checking")
	rig.Equal(t, "rebooted", c.bootID() != boot, true)

	t.Log("while the node checks its health, it only makes the checks begin again")
	boot = c.bootID()
	c.softReboot()
	c.sh("rm /shut")
	f.Settle()
	rig.Equal(t, "phases", c.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	c.expect("cat /etc/needs-a-reboot /proc/sys/kernel/random/boot_id", "1"+boot)

	t.Log("if it overtakes the real reboot, that follows before any workload starts")
	c.define("workload.service", service("Type=oneshot", "ExecStart=/bin/sh -c 'cat /proc/sys/kernel/random/boot_id >>/started'"))
	c.sh("systemctl enable workload")
	c.inhibit("kubelet", "delay", kubelet+"; exec sleep infinity")
	f.Apply(change(2))
	c.await("the reboot is asked for", "test -e /graceful")
	c.softReboot()
	f.Settle()
	rig.Equal(t, "rebooted", c.bootID() != boot, true)
	c.expect("cat /started", c.bootID())

	t.Log("services have read the new files after it, so a rollback reboots")
	boot = c.bootID()
	c.sh("touch /hold; systemctl start apt")
	f.Apply(change(3))
	c.AwaitMessage("apt holds a lock")
	c.softReboot()
	c.await("the daemon is back", "lockstep-node status | grep 'running, connected'")
	c.sh("rm /hold")
	f.OK("node", "release", c.Name)
	c.await("the old file is back", "grep 2 /etc/needs-a-reboot")
	c.softReboot()
	c.Await(phase.RolledBack)
	rig.Equal(t, "rebooted", c.bootID() != boot, true)
}
