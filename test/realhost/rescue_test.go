//go:build realhost

package realhost

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// unconfirmed is how often a node tries a config that no server confirmed, since the server may have been at fault.
const unconfirmed = 2

const daemonState = "systemctl is-enabled lockstep-node; systemctl is-active lockstep-node"

func TestAConfigThatCutsTheNetworkIsRolledBack(t *testing.T) {
	t.Parallel()
	_, all := containers(t, 1)
	c := all[0]
	rig.Contains(t, c.rollsBack(unconfirmed, rig.Config("cut", rig.Files(networkFile, network("192.0.2.1")))), "no server confirmed")
	c.expect("cat "+networkFile, strings.TrimSpace(network(c.address)))
}

func TestAFirewallThatLetsOnlyOldConnectionsLiveIsRolledBack(t *testing.T) {
	t.Parallel()
	_, all := containers(t, 1)
	// The unit waits for the daemon's connection, and then reserves every port for another. The health check waits for that.
	const wall = `until [ "$(ss -Htn state established dst ` + gateway + `)" ]; do sleep 0.1; done
echo 1024-65535 > /proc/sys/net/ipv4/ip_local_reserved_ports
touch /run/wall`
	all[0].sh(`mkdir -p /etc/lockstep/hooks/health.d && cd /etc/lockstep/hooks/health.d &&
printf '#!/bin/sh\n[ ! -e /etc/wall ] || [ -e /run/wall ]\n' > wall && chmod +x wall`)
	rig.Contains(t, all[0].rollsBack(unconfirmed, rig.Config("script", rig.Files("/etc/wall", wall)),
		rig.Config("wall", rig.Ignition(units(unit("wall.service", service("Type=oneshot", "ExecStart=/bin/sh -e /etc/wall"), "enabled: true"))))), "no server confirmed")
}

func TestAConfigThatMasksTheDaemonIsRolledBack(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, mask := all[0], rig.Ignition(units("{name: lockstep-node.service, mask: true}"))
	rig.Contains(t, c.rollsBack(unconfirmed, rig.Config("mask", mask)), "its guard rolled back")
	c.expect(daemonState, "enabled\nactive")

	t.Log("also if no reboot would show the damage")
	f.OK("delete", "config", "mask")
	f.Apply(policy("units: [{name: lockstep-node.service, actions: [{type: None}]}]"))
	boot := c.bootID()
	rig.Contains(t, c.rollsBack(1, rig.Config("off", rig.Ignition(units("{name: lockstep-node.service, enabled: false}")))), "would not start at the next boot")
	rig.Contains(t, c.rollsBack(1, rig.Config("off", mask), rig.Config("other", rig.Files("/var/lib/kubelet/config.json", ""))), "masked")
	c.expect(daemonState+"; cat /proc/sys/kernel/random/boot_id", "enabled\nactive\n"+boot)

	t.Log("a unit with no [Install] section keeps the machine's own link")
	f.Roll(rig.Config("off", rig.Ignition(units(unit("lockstep-node.service", "[Service]\nType=notify\nExecStart=/usr/local/bin/lockstep-node run\n")))))
	c.expect("ls /etc/systemd/system/multi-user.target.wants | grep lockstep-node", "lockstep-node.service")
}

func TestAConfigMayUpdateTheDaemon(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	f.Apply(policy("units: [{name: lockstep-node.service, " + restart("lockstep-node.service") + "}], files: [{path: /usr/local/bin, actions: [{type: None}]}]"))
	boot := c.bootID()
	const environment = "tr '\\0' '\\n' < /proc/$(systemctl show -P MainPID lockstep-node)/environ | grep GENERATION"
	f.Roll(rig.Config("own", rig.Ignition(units(`{name: lockstep-node.service, dropins: [{name: a.conf, contents: "[Service]\nEnvironment=GENERATION=2\n"}]}`))))
	rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), rebootless)
	c.expect(environment, "GENERATION=2")

	t.Log("a program that is no daemon is undone by the spare copy")
	rig.Contains(t, c.rollsBack(unconfirmed, rig.Config("broken", rig.Files("/usr/local/bin/lockstep-node", "broken"))), "its guard rolled back")
	c.expect(daemonState+"; cat /proc/sys/kernel/random/boot_id", "enabled\nactive\n"+boot)
}

func TestAConfigThatKeepsTheMachineFromBootingIsRolledBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec, says string
		times      int
	}{
		"a boot loop": {rig.Ignition(units(unit("loop.service",
			"[Unit]\nBefore=lockstep-node.service\nSuccessAction=reboot\n"+service("Type=oneshot", "ExecStart=/bin/true"), "enabled: true"))),
			"booted 9 times", 1},
		"emergency mode": {rig.Files("/etc/fstab", "nothing /srv nosuchfs defaults 0 0\n"), "its guard rolled back", unconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, all := containers(t, 1)
			rig.Contains(t, all[0].rollsBack(c.times, rig.Config("bad", c.spec)), c.says)
			all[0].awaitBoot("")
			all[0].expect("systemctl is-system-running", "running")
		})
	}
}
