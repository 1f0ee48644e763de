//go:build realhost

package realhost

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/testrepo"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestAManagedFilesOriginalFollowsItsPackage(t *testing.T) {
	eachManager(t, func(t *testing.T, m *mirror) {
		m.add(scripted("1.0-1", ":"))
		f, all := m.fleet(quickPool, "")
		c := all[0]
		file := func(path string) string { return inline(path, "ours\n", "on_change: none") }
		const files = "cat /etc/app/app.conf /etc/app/edited.conf"

		t.Log("the file comes before its package")
		f.Roll(native("files", storage(file("/etc/app/app.conf"))))
		f.Roll(native("app", "packages: [app]"))
		drop(f, "files")
		c.expect(files, "as in 1.0-1\nas in 1.0-1")

		t.Log("a patch renews an original that no one had edited, and its undo takes that back")
		c.sh("echo by hand >/etc/app/edited.conf")
		both := native("files", storage(file("/etc/app/app.conf"), file("/etc/app/edited.conf")))
		m.add(scripted("2.0-1", ":"))
		for _, undo := range []bool{true, false} {
			f.Roll(both)
			f.OK("rollout", "patch", "worker", "--wait")
			c.expect(files, "ours\nours")
			want := "as in 2.0-1\nby hand"
			if undo {
				f.OK("rollout", "patch", "worker", "--undo", "--wait")
				want = "as in 1.0-1\nby hand"
			}
			drop(f, "files")
			c.expect(files, want)
		}
	})
}

func TestAPatchKeepsNoCopyOfAConfigurationFileWithASecret(t *testing.T) {
	eachManager(t, func(_ *testing.T, m *mirror) {
		m.add(scripted("1.0-1", ":"))
		script := ""
		if m.name == "apt" { // With no archive of its own, the package is rebuilt from the machine.
			script = m.byHand("app")
		}
		f, all := m.fleet(quickPool, script)
		c := all[0]
		f.SetSecret("db", "the-first-value", "--pool", "worker")
		f.Roll(native("app", "packages: [app]", storage("{path: /etc/app/app.conf, contents: {secret: db}, on_change: none}")))
		m.repository.Clear()
		m.add(scripted("2.0-1", ":"))
		f.OK("rollout", "patch", "worker", "--wait")
		f.SetSecret("db", "the-second-value", "--pool", "worker", "--wait")
		const search = `{ grep -rl the-first-value /etc /var/lib/lockstep; find /var/lib/lockstep -name '*.deb' -exec dpkg-deb --fsys-tarfile {} \; | grep -a the-first-value; } || echo nowhere`
		c.expect(search, "nowhere")

		f.OK("rollout", "patch", "worker", "--undo", "--wait")
		c.expect(m.versions("app")+"; stat -c %a /etc/app/app.conf; cat /etc/app/app.conf", "1.0-1\n600\nthe-second-value")
	})
}

func TestServicesOfEveryKindComeAndGoWithPackages(t *testing.T) {
	t.Parallel()
	withManager(t, managers[0], func(t *testing.T, m *mirror) {
		const units = "/usr/lib/systemd/system/"
		tools := func(version string) testrepo.Package {
			return testrepo.Package{Name: "tools", Version: version, Postinst: "systemctl enable guarded backup.timer", Files: map[string]string{
				units + "guarded.service": "[Unit]\nRefuseManualStop=yes\n" + service("ExecStart=sleep infinity"),
				units + "backup.service":  "[Service]\nExecStart=sleep infinity\n",
				units + "backup.timer":    "[Timer]\nOnActiveSec=0\nAccuracySec=1\n[Install]\nWantedBy=timers.target\n",
			}}
		}
		m.add(tools("1.0-1"), testrepo.Package{Name: "agent", Version: "1.0-1", Files: map[string]string{"/opt/agent": "#!/bin/sh\nexec sleep infinity\n"}})
		f, all := m.fleet(quickPool, m.byHand("agent")+"; printf '[Service]\nExecStart=/opt/agent\n' >/etc/systemd/system/own.service; systemctl start own")
		c := all[0]

		t.Log("a service stops with its program, whoever wrote its unit")
		f.Roll(native("p", "packages: [tools, {name: agent, absent: true}]"))
		rig.Eventually(t, "the timer has fired", func() bool { return c.sh("systemctl is-active own guarded backup; true") == "inactive\nactive\nactive" })

		t.Log("a patch restarts neither a unit that refuses that, nor a timer's job")
		const processes = "systemctl show -P MainPID guarded backup"
		before := c.sh(processes)
		m.add(tools("2.0-1"))
		f.OK("rollout", "patch", "worker", "--wait")
		c.expect(processes, before)
		drop(f, "p")
		c.expect("systemctl is-active guarded backup backup.timer; ls /opt", "inactive\ninactive\ninactive\nagent")
	})
}

// TestTheExamplesComeAndGo also has Lockstep bring sudo, on a machine whose root has no password.
func TestTheExamplesComeAndGo(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.sh("echo 'deb [trusted=yes] " + serve(t, bridgeAddress(t), image(t, debian+"/mirror")).URL + " ./' >/etc/apt/sources.list")
	c.sh("SUDO_FORCE_REMOVE=yes dpkg --purge sudo")
	own := t.TempDir()
	rig.Write(t, own+"/baseline.yaml", rig.Read("../../examples/baseline.yaml"), 0o644)
	rig.Write(t, own+"/ann.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI"+strings.Repeat("B", 43)+" ann\n", 0o644)
	for range 2 {
		f.OK("apply", "-f", own, "-f", "../../examples/web-server.yaml", "--max-cost", "restart")
		f.Settle()
		rig.Equal(t, "the page", c.page(), "Hello\n")
		c.expect("runuser -u ann -- sudo id -un; ls -d /etc/nginx/sites-enabled", "root\n/etc/nginx/sites-enabled")
		f.OK("delete", "config", "10-baseline")
		drop(f, "30-web-server")
		c.expect("getent passwd ann; ls /usr/bin/sudo /usr/sbin/nginx /srv/site", "")
	}
}
