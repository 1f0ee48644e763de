//go:build realhost

package realhost

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const rebootless = "Fetched Granted Staged Verified Done"

// app is a service that publishes the setting which it started with, and will not start with a bad one.
func app(setting string) string {
	return rig.Config("app", rig.Ignition(
		fmt.Sprintf(`storage: {files: [{path: /etc/app.conf, contents: {source: "data:,%s"}}]}, `, url.PathEscape(setting))+
			units(unit("app.service", service(`ExecStart=/bin/sh -ec '[ "$(cat /etc/app.conf)" != bad ]; cp /etc/app.conf /run/app; exec sleep infinity'`), "enabled: true"))))
}

func TestThreeContainers(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 3)
	boots := func() (ids []string) {
		for _, c := range all {
			ids = append(ids, c.bootID())
		}
		return ids
	}
	each := func(phases, script, want string) {
		t.Helper()
		for _, c := range all {
			rig.Equal(t, "the events of "+c.Name, c.Phases(f.Pool("worker").GetTarget()), phases)
			c.expect(script, want)
		}
	}
	const state = "systemctl is-enabled app; systemctl is-active app; cat /run/app"
	first := boots()

	t.Log("a service is installed, reconfigured and removed, with no reboot")
	f.Apply(policy("files: [{path: /etc/app.conf, " + restart("app.service") + "}], units: [{name: app.service, " + restart("app.service") + "}]"))
	f.Roll(app("one"))
	each(rebootless, state, "enabled\nactive\none")
	f.Roll(app("two"))
	each(rebootless, state, "enabled\nactive\ntwo")

	t.Log("a setting that the service will not start with costs one node, which comes back")
	f.Apply(app("bad"))
	rig.Equal(t, "exit code", f.Run("rollout", "status", "worker", "--wait").Code, 1)
	var events []string
	rig.Eventually(t, "one has rolled back", func() bool {
		events = nil
		for _, c := range all {
			if phases := c.Phases(f.Pool("worker").GetTarget()); strings.Contains(phases, "Granted") {
				events = append(events, phases)
			}
		}
		return strings.Contains(strings.Join(events, ""), "RolledBack")
	})
	rig.Equal(t, "events", events, []string{"Fetched Granted Staged Failed RolledBack"})
	rig.Contains(t, f.OK("get", "events"), "app.service has failed")
	for _, c := range all {
		c.expect(state+"; cat /etc/app.conf", "enabled\nactive\ntwotwo")
	}

	drop(f, "app")
	for _, c := range all {
		c.expect("systemctl is-active app; pgrep sleep; find /etc -name 'app.*'; ls /var/lib/lockstep | grep spare", "inactive")
	}
	rig.Equal(t, "boots", boots(), first)

	t.Log("a reboot goes one node at a time")
	f.Roll(rig.Config("motd", rig.Files("/etc/motd", "hello")))
	each(rig.WholeUpdate, "cat /etc/motd; echo; systemctl is-system-running", "hello\nrunning")
	for i, id := range boots() {
		rig.Equal(t, "it has rebooted", id != first[i], true)
	}
	record, err := f.API.Events(t.Context(), nil)
	rig.Must(t, err)
	out := 0
	for _, e := range record {
		if e.GetConfig() == f.Pool("worker").GetTarget() {
			if out += map[pb.Phase]int{phase.Granted: 1, phase.Done: -1}[e.GetPhase()]; out > 1 {
				t.Fatalf("two nodes were out at once:\n%s", f.OK("get", "events"))
			}
		}
	}
}

func TestUnits(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, sleeper := all[0], service("ExecStart=/bin/sleep infinity")
	c.sh("mkdir -p /etc/systemd/system-preset; echo 'disable off.service' > /etc/systemd/system-preset/10-off.preset")
	const links = "cd /etc/systemd/system; find . -type l ! -name 'lockstep-*' | sort"
	before := c.sh(links)
	config := func(wantedBy string) string {
		return rig.Config("units", rig.Ignition(units(
			unit("moved.service", strings.Replace(sleeper, "multi-user", wantedBy, 1), "enabled: true"),
			unit("on.service", sleeper), unit("off.service", sleeper),
			unit("worker@.service", sleeper), "{name: worker@a.service, enabled: true}",
			`{name: ssh.service, enabled: false, dropins: [{name: 10-nice.conf, contents: "[Service]\nNice=5\n"}]}`,
			"{name: fstrim.timer, mask: true}", "{name: nowhere.service, enabled: true}")))
	}

	t.Log("enablement, presets, a template's instance, a drop-in and a mask")
	f.Roll(config("multi-user"))
	c.expect("systemctl is-enabled moved on off worker@a ssh fstrim.timer | xargs; systemctl is-active moved on off worker@a ssh | xargs; systemctl show -P Nice ssh",
		"enabled enabled disabled enabled disabled masked\nactive active inactive active inactive\n5")
	rig.Contains(t, f.OK("get", "events"), "nowhere.service is masked or not on this machine")

	t.Log("enablement that drifts is reported, and clears by itself")
	c.sh("systemctl disable moved")
	c.AwaitDrift("/etc/systemd/system/moved.service")
	c.sh("systemctl enable moved")
	c.AwaitDrift()

	t.Log("a new [Install] section leaves only its own link")
	f.Roll(config("graphical"))
	c.expect("cd /etc/systemd/system; ls */moved.service", "graphical.target.wants/moved.service")

	t.Log("it all goes back")
	drop(f, "units")
	c.expect(links, before)

	t.Log("a unit that fails after the reboot is rolled back, also if systemd keeps restarting it")
	why := c.rollsBack(1, rig.Config("bad", rig.Ignition(units(unit("bad.service", service("ExecStart=/bin/false", "Restart=always", "RestartSec=5"), "enabled: true")))))
	rig.Contains(t, why, "bad.service keeps failing")
	c.expect("systemctl is-active bad; find /etc -name bad.service", "inactive")

	t.Log("so is a file that breaks a service which the config does not name")
	why = c.rollsBack(1, rig.Config("bad", rig.Files("/etc/default/ssh", "SSHD_OPTS=-oPermitRootLogn=no\n")))
	rig.Contains(t, why, "ssh.service ran before the update, and has failed")

	t.Log("a link that enabling would not make again outlasts a change to its unit")
	c.sh("ln -s ../linked.service /etc/systemd/system/multi-user.target.wants/")
	for _, seconds := range []string{"1000", "2000"} {
		f.Roll(rig.Config("bad", rig.Ignition(units(unit("linked.service", "[Service]\nExecStart=/bin/sleep "+seconds+"\n", "enabled: true")))))
		c.expect("pgrep -cf '^/bin/sleep "+seconds+"'", "1")
	}
}

func TestPreflight(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.sh("mkdir /srv/fixed /srv/small; mount -t tmpfs -o ro tmpfs /srv/fixed; mount -t tmpfs -o size=1m tmpfs /srv/small; touch /srv/file /srv/bound; mount --bind /srv/file /srv/bound")
	f.Apply(policy("files: [{path: /etc/typo, " + restart("nosuch.service") + "}]"))
	for spec, says := range map[string]string{
		rig.Files("/srv/fixed/data/a", ""):                          "/srv/fixed is on a read-only file system",
		rig.Files("/srv/small/a", "a"):                              "no disk space for /srv/small/a",
		rig.Files("/srv/file/a", "a"):                               "/srv/file is a file",
		rig.Files("/srv/bound", "a"):                                "/srv/bound is a mount point",
		rig.Files("/etc/typo", "a"):                                 "names nosuch.service, which is not on this machine",
		"kernelArguments: [lockstep.test]":                          "neither GRUB nor ostree",
		rig.Ignition(units("{name: sshd.service, enabled: false}")): "only another name for a unit",
		"fips: true": "FIPS",
		"osImageURL: registry.example/os@sha256:" + strings.Repeat("0", 64): "no bootc, rpm-ostree or ostree",
		rig.Ignition(units("{name: lockstep-guard.timer, mask: true}")):     "rolls a bad config back",
	} {
		f.Apply(rig.Config("a", spec))
		c.AwaitMessage(says)
		rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), "")
	}

	t.Log("a default rule for a service that the machine lacks blocks nothing")
	f.Roll(rig.Config("a", rig.Files("/etc/containers/policy.json", "{}")))
	rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), rebootless)
}

func TestInstallAndLeave(t *testing.T) {
	t.Parallel()
	f := rig.NewFleetAt(t, bridgeAddress(t))
	f.Apply(policy("files: [{path: /etc/motd, actions: [{type: None}]}]"), rig.Config("motd", rig.Files("/etc/motd", "managed")))
	c := newContainer(t, f, "n1")
	c.boot()
	c.sh("echo own > /etc/motd")
	c.put("/tmp/lockstep-node", rig.Read(rig.StaticBinary(t, "lockstep-node")))
	const installed = "find /etc/systemd -name 'lockstep*'; pgrep lockstep-node"

	_, err := c.try("/tmp/lockstep-node install --token wrong --server " + f.Address)
	rig.Contains(t, fmt.Sprint(err), "exit status 1", "token")
	_, err = c.try("setpriv --reuid 65534 /tmp/lockstep-node run")
	rig.Contains(t, fmt.Sprint(err), "only root")
	c.expect(installed, "")

	c.install(f.Address)
	c.expect("grep -rlF "+f.Token+" /etc /var/lib/lockstep", "")
	_, err = c.try("lockstep-node install --server " + gateway + ":1")
	rig.Contains(t, fmt.Sprint(err), "exit status 1")
	rig.Eventually(t, "it is back", func() bool { return strings.Contains(c.sh("lockstep-node status"), "running, connected") })
	rig.Contains(t, c.sh("lockstep-node status"), "n1", f.Address, f.Pool("worker").GetTarget())
	rig.Contains(t, c.sh("systemctl stop lockstep-node; lockstep-node status"), "not running")
	rig.Contains(t, c.sh("lockstep-node install"), "n1 has joined")

	t.Log("a daemon that hangs is restarted by its watchdog")
	c.sh("mkdir /run/systemd/system/lockstep-node.service.d; printf '[Service]\nWatchdogSec=4\nTimeoutAbortSec=1\n' > /run/systemd/system/lockstep-node.service.d/quick.conf; " +
		"systemctl daemon-reload; systemctl restart lockstep-node; sleep 6")
	c.expect("systemctl show -P NRestarts lockstep-node; pkill -STOP lockstep-node", "0")
	rig.Eventually(t, "it is restarted", func() bool { return c.sh("systemctl show -P NRestarts lockstep-node") == "1" })
	c.sh("rm -r /run/systemd/system/lockstep-node.service.d; systemctl daemon-reload; systemctl restart lockstep-node")

	t.Log("it does not leave in the middle of an update")
	c.put("/etc/lockstep/hooks/drain.d/wait", "#!/bin/sh\nexec sleep infinity\n")
	f.Apply(rig.Config("reboot", rig.Files("/etc/reboot", "")))
	rig.Eventually(t, "it drains", func() bool { return c.sh("pgrep -c sleep; true") == "1" })
	_, err = c.try("lockstep-node leave")
	rig.Contains(t, fmt.Sprint(err), "an update is under way")
	drop(f, "reboot")

	t.Log("it leaves its files as they are, and still knows their originals if it joins again")
	rig.Contains(t, c.sh("lockstep-node leave"), "lockstep node delete n1")
	c.expect(installed+"; cat /etc/motd", "managed")
	f.OK("node", "delete", "n1")
	f.OK("delete", "config", "motd")
	c.install(f.Address)
	c.expect("cat /etc/motd", "own")
}
