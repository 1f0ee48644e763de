//go:build realhost

package realhost

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/testrepo"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const quickPool = "rollout: {healthTimeout: 20s}"

func library(version string) testrepo.Package {
	return testrepo.Package{Name: "libapp", Version: version, Files: map[string]string{"/usr/share/libapp/version": version}}
}

func TestABadUpgradeIsRolledBackAfterTheMirrorHasGone(t *testing.T) {
	eachManager(t, func(t *testing.T, m *mirror) {
		good, bad, next := scripted("1.0-1", ":"), scripted("2.0-1", ":"), scripted("3.0-1", ":")
		good.Depends, bad.Depends, next.Depends = []string{"libapp"}, []string{"libapp >= 2.0"}, []string{"libapp"}
		bad.Files["/usr/bin/app"] = "#!/bin/sh\nexit 1\n"
		m.add(good, library("1.0-1"), testrepo.Package{Name: "held", Version: "1.0-1"})

		// With apt, the packages were there before Lockstep. An rpm cannot be rebuilt, so there Lockstep installs them.
		script, marks := "", "dnf repoquery -qC --installed --qf '%{name} %{reason}\n' | grep . | sort"
		if m.name == "apt" {
			script, marks = m.byHand("app held")+"; apt-mark hold held", "apt-mark showhold; apt-mark showauto; dpkg-query -Wf '${Conffiles}' app"
		}
		f, all := m.fleet("rollout: {healthTimeout: 8s}", script)
		c := all[0]
		f.Roll(native("app", "packages: [app]", units("{name: app.service, enabled: true}")))
		c.sh("echo by hand >>/etc/app/edited.conf")
		state := m.versions("app libapp held") + "; cat /run/app; grep -r . /etc/app | sort; " + strings.Replace(marks, "dnf", m.name, 1)
		before := c.sh(state)
		rig.Contains(t, before, "1.0-1\n1.0-1\n", "libapp")

		m.repository.Clear()
		m.add(bad, library("2.0-1"), testrepo.Package{Name: "held", Version: "2.0-1"})
		f.OK("rollout", "pause", "worker")
		f.OK("rollout", "patch", "worker")
		c.Await(phase.Fetched)
		m.repository.Clear()
		f.OK("rollout", "resume", "worker")
		c.Await(phase.RolledBack)
		rig.Contains(t, c.said(phase.Failed), "app.service")
		c.expect(state, before)
		c.expect("systemctl is-active app", "active")

		t.Log("the next upgrade replaces the untouched conffile, and keeps the edited one")
		m.add(next, library("3.0-1"))
		f.OK("rollout", "patch", "worker", "--cancel")
		f.OK("rollout", "patch", "worker", "--wait")
		c.expect("cat /run/app /etc/app/app.conf /etc/app/edited.conf", "3.0-1\nas in 3.0-1\nas in 1.0-1\nby hand")

		t.Log("and can be undone, with no mirror either")
		m.Close()
		f.OK("rollout", "patch", "worker", "--undo", "--wait")
		c.expect(state, before)
	})
}

func TestLaterNodesGetTheCanarysVersions(t *testing.T) {
	eachManager(t, func(t *testing.T, m *mirror) {
		other := func(version string) testrepo.Package { return testrepo.Package{Name: "other", Version: version} }
		m.add(library("1.0-1"), other("1.0-1"))
		f, all := m.fleet(quickPool, "", m.byHand("libapp other"), m.byHand("libapp other"))
		bare, canary, late := all[0], all[1], all[2]
		m.add(library("2.0-1"))
		rig.Contains(t, f.OK("rollout", "patch", "worker", "--dry-run"), "libapp", "1.0-1", "2.0-1", "n2, n3")

		t.Log("a node with nothing to upgrade passes no step")
		f.OK("node", "hold", "n2")
		late.sh("systemctl stop lockstep-node")
		f.Apply(rig.Pool("worker", "maxUnavailable: 2", "rollout: {healthTimeout: 20s, steps: [{nodes: 1, approve: true}]}"))
		f.OK("rollout", "patch", "worker")
		rig.Eventually(t, "n1 has done its part", func() bool {
			return strings.Contains(bare.said(phase.Fetched), "no package") && bare.Status().GetPhase() == phase.Done
		})
		rig.Steadily(t, "the step waits for a canary", func() bool { return !f.Pool("worker").GetAwaitingApproval() && f.Pool("worker").GetStep() == 1 })
		rig.Equal(t, "its grant", bare.said(phase.Granted), rig.Absent)

		f.OK("node", "unhold", "n2")
		rig.Eventually(t, "the canary is done", func() bool { return f.Pool("worker").GetAwaitingApproval() })
		m.add(library("3.0-1"), other("3.0-1"))
		late.sh("systemctl start lockstep-node")
		f.OK("rollout", "approve", "worker")
		f.Settle()
		for _, c := range []*container{canary, late} {
			c.expect(m.versions("libapp other"), "2.0-1\n1.0-1")
		}
	})
}

func TestWhatCannotBeInstalledBlocksAndAFailingScriptRollsBack(t *testing.T) {
	eachManager(t, func(t *testing.T, m *mirror) {
		broken := scripted("1.0-1", ":")
		broken.Postinst = "echo no licence >&2; exit 1"
		m.add(broken)
		f, all := m.fleet(quickPool, "")
		c := all[0]
		for packages, says := range map[string]string{"[nosuch]": "nosuch", "[{name: app, version: 7.0-1}]": "7.0-1"} {
			f.Apply(native("app", "packages: "+packages))
			c.AwaitMessage(says)
			rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), "")
		}
		rig.Contains(t, c.rollsBack(1, native("app", "packages: [app]", storage(inline("/etc/motd", "new")))), "no licence")
		c.expect(m.versions("app")+"; grep -x new /etc/motd; ls /usr/bin/app /etc/systemd/system.control", "")

		m.Close()
		f.Apply(native("app", "packages: [{name: app, version: 1.0-1}]"))
		rig.Eventually(t, "a dead mirror blocks the node", func() bool { return f.Pool("worker").GetBlockedCount() == 1 })
	})
}

func TestARealUpgradeOfLibcAndSystemd(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.sh("echo 'deb [trusted=yes] " + serve(t, bridgeAddress(t), image(t, debian+"/mirror-upgrades")).URL + " ./' >/etc/apt/sources.list")
	const versions = "dpkg --audit; dpkg-query -W libc6 systemd | grep -c +test1; systemctl is-system-running --wait"
	boot := c.bootID()
	f.OK("rollout", "patch", "worker", "--wait")
	c.awaitBoot(boot)
	c.expect(versions, "2\nrunning")
	rig.Contains(t, c.said(phase.Fetched), "reboot for package")

	t.Log("the old versions were rebuilt from the machine")
	boot = c.bootID()
	f.OK("rollout", "patch", "worker", "--undo", "--wait")
	c.awaitBoot(boot)
	c.expect(versions, "0\nrunning")
}
