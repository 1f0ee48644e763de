//go:build realhost

package packages

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
)

// configured is a package whose conffiles all differ from one version to the next.
func configured(version string, names ...string) pkg {
	app := p("app", version)
	app.Conffiles, app.Files["/usr/share/t/only-"+version] = texts{}, version
	for _, name := range append(names, "untouched", "edited", "deleted", "late") {
		app.Conffiles["/etc/t/"+name] = name + " " + version
	}
	return app
}

func TestRollback(t *testing.T) {
	on(t, all, func(m *machine) {
		m.preinstall(configured("1-1", "dropped"), p("lib", "1-1"), p("held", "1-1"))
		m.markAutomatic("lib")
		m.hold("held", "1-1")
		m.sh("echo edit >/etc/t/edited; rm /etc/t/deleted; chmod 600 /etc/t/untouched")
		bad := configured("2-1", "added")
		bad.Depends, bad.Postinst = []string{"new"}, "echo mangled >>/etc/t/untouched; echo it went wrong; exit 1"
		// The scripts of the old version, which has none, cannot stand in for these.
		bad.Prerm, bad.Postrm = "exit 1", "exit 1"
		stubborn := p("new", "1-1")
		stubborn.Prerm = "exit 1"
		m.publish(bad, stubborn, p("lib", "2-1"))
		t := m.fetch(patch, "app 1-1>2-1, lib 1-1a>2-1a, new >1-1a")
		m.repo.Clear()
		m.sh("echo edit >/etc/t/late")
		before := m.picture()

		m.fails(m.Apply(m.ctx, t), "it went wrong")
		if m.restart(); m.Check(m.ctx, t) == nil {
			m.t.Fatal("the check passes after a script has failed")
		}
		m.fails(m.Apply(m.ctx, t), "it went wrong")
		m.sh("for f in /etc/apt/apt.conf /etc/apt/sources.list.d/bad.list /etc/yum.repos.d/bad.repo; do echo '{ broken' >$f; done")
		m.apply(t.Reverse())
		m.same("after the rollback", m.picture(), before)
		m.apply(t.Reverse())
		m.same("after another", m.picture(), before)

		// The next upgrade, by hand, still knows which files were edited.
		m.sh(m.either("dpkg --force-confdef --force-confold -i ", "rpm -U ") + m.publish(configured("3-1"))[0])
		m.want("cd /etc/t; cat untouched; echo; cat edited late; ls *.*", "untouched 3-1\nedit\nedit\n"+
			m.either("deleted.dpkg-dist\nedited.dpkg-dist\nlate.dpkg-dist", "edited.rpmnew\nlate.rpmnew"))
	})
}

func TestLateUndo(t *testing.T) {
	on(t, some(), func(m *machine) {
		m.publish(configured("1-1"), p("other", "1-1"), p("lib", "1-1"))
		m.change(install("app", "lib", "other"), "app >1-1, lib >1-1, other >1-1")
		m.sh("echo edit >/etc/t/edited; rm /etc/t/deleted")
		m.repo.Clear()
		files := m.publish(configured("2-1"), p("other", "2-1"), p("lib", "2-1"), p("fan", "1-1", "lib >= 2"))
		t := m.change(patch, "app 1-1>2-1, lib 1-1>2-1, other 1-1>2-1")
		m.mirror.Close()
		must(m.t, m.Keep(m.ctx, []host.Transaction{t}, nil))

		m.sh("echo since >/etc/t/late; " + m.either("dpkg -i ", "rpm -U ") + files[3])
		m.fails(m.Verify(m.ctx, t.Reverse()), "fan")
		patched := m.picture()
		t.Changes = t.Changes[:1]
		must(m.t, m.Verify(m.ctx, t.Reverse()))
		m.apply(t.Reverse())
		const conffiles = "cd /etc/t; grep . *; cat /usr/share/t/other"
		m.want(conffiles, "edited:edit\nlate:since\nuntouched:untouched 1-1\n2-1")

		must(m.t, m.Verify(m.ctx, t))
		m.apply(t)
		m.sh("rm /etc/t/late.*")
		m.same("after the undo was undone", m.picture(), patched)
		m.apply(t.Reverse())
		m.want(conffiles, "edited:edit\nlate:since\nuntouched:untouched 1-1\n2-1")
	})
}

func scripted(version string) pkg {
	app := configured(version)
	app.Preinst, app.Postinst, app.Prerm, app.Postrm = gated("preinst"), gated("postinst"), gated("prerm"), gated("postrm")
	return app
}

// kill ends a transaction by force in one of its scripts.
func (m *machine) kill(t host.Transaction, script string) {
	m.t.Helper()
	m.write("/run/stop-at-"+script, "")
	result := m.background(m.ctx, t)
	m.await("/run/stopped")
	must(m.t, m.Abort(m.ctx))
	if err := result(); !errors.Is(err, job.ErrKilled) {
		m.t.Fatalf("Apply that was killed in %s returned %v", script, err)
	}
	m.sh("rm /run/stopped")
	if m.restart(); m.Check(m.ctx, t) == nil {
		m.t.Fatalf("the check passes after a kill in %s", script)
	}
}

func TestKillAtEachStage(t *testing.T) {
	on(t, some(), func(m *machine) {
		m.preinstall(scripted("1-1"))
		m.sh("echo edit >/etc/t/edited; rm /etc/t/deleted")
		next := scripted("2-1")
		next.Depends = []string{"lib"}
		m.publish(next, p("lib", "1-1"))
		t := m.fetch(patch, "app 1-1>2-1, lib >1-1a")
		m.mirror.Close()
		before := m.picture()
		m.apply(t)
		after := m.picture()
		m.apply(t.Reverse())
		for _, script := range []string{"preinst", "postinst", "prerm", "postrm"} {
			m.kill(t, script)
			m.apply(t.Reverse())
			m.same("rolled back after a kill in "+script, m.picture(), before)
			m.kill(t, script)
			m.apply(t)
			m.same("finished after a kill in "+script, m.picture(), after)
			m.kill(t.Reverse(), script)
			m.apply(t.Reverse())
			m.same("after a rollback that was killed in "+script, m.picture(), before)
		}
	})
}

func TestKillOfAFirstInstall(t *testing.T) {
	on(t, some(), func(m *machine) {
		app := scripted("1-1")
		app.Conffiles, app.Postinst = nil, app.Postinst+"\necho \"$1\" >/var/tmp/argument"
		m.publish(app)
		t := m.fetch(install("app"), "app >1-1")
		before := m.picture()
		for _, scripts := range [][2]string{{"preinst", "prerm"}, {"postinst", "postrm"}} {
			m.kill(t, scripts[0])
			m.apply(t.Reverse())
			m.same("rolled back after a kill in "+scripts[0], m.picture(), before)
			m.kill(t, scripts[0])
			m.apply(t)
			m.want("cat /var/tmp/argument; rm /var/tmp/argument", m.either("configure", "1"))
			m.kill(t.Reverse(), scripts[1])
			m.apply(t.Reverse())
			m.same("after a rollback that was killed in "+scripts[1], m.picture(), before)
		}
	})
}

func TestWorkOutlivesTheDaemon(t *testing.T) {
	on(t, some(), func(m *machine) {
		m.preinstall(p("app", "1-1"))
		m.write("/etc/systemd/system/app.service", "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n")
		const ownPolicy = "#!/bin/sh\nexit 42"
		m.write("/usr/sbin/policy-rc.d", ownPolicy)
		m.sh("chmod +x /usr/sbin/policy-rc.d")
		app := p("app", "2-1")
		app.Postinst = gated("postinst") + "\nsystemctl enable --now app; systemctl restart app\n" +
			m.either("PATH=/usr/bin deb-systemd-invoke start app.service; /usr/sbin/policy-rc.d app start || echo $? >>/var/tmp/ran", "")
		m.publish(app)
		t := m.fetch(patch, "app 1-1>2-1")
		installed, err := m.Installed(m.ctx)
		must(m.t, err)

		unlock := m.lockDatabase()
		brief, cancel := context.WithTimeout(m.ctx, 300*time.Millisecond)
		defer cancel()
		m.fails(m.Apply(brief, t), "holds the lock")
		must(m.t, m.Apply(m.ctx, t.Reverse()))
		m.write("/run/stop-at-postinst", "")
		ctx, stop := context.WithCancel(m.ctx)
		result := m.background(ctx, t)
		unlock()
		m.await("/run/stopped")
		stop()
		if err := result(); !errors.Is(err, context.Canceled) {
			m.t.Fatalf("Apply returned %v", err)
		}
		if meanwhile, err := m.Installed(m.ctx); err != nil || len(meanwhile) != len(installed) {
			m.t.Errorf("%d of %d packages are installed meanwhile: %v", len(meanwhile), len(installed), err)
		}
		m.fails(m.Check(m.ctx, t), "still at work")
		m.want("policy-rc.d app start || echo $?", "42")

		m.restart()
		result = m.background(m.ctx, t)
		m.sh("systemctl daemon-reexec; systemctl restart dbus; systemctl stop --no-block " + job.Unit + "; rm /run/stopped")
		must(m.t, result())
		m.want("cat /var/tmp/ran", m.either("postinst\n101", "postinst"))
		m.want("systemctl is-enabled app; systemctl is-active app || cat /usr/sbin/policy-rc.d*", "enabled\ninactive\n"+ownPolicy)
	})
}

func TestShutdownWaits(t *testing.T) {
	t.Parallel()
	if os.Getenv(insideVariable) != "" {
		m := newMachine(t, "apt")
		app := p("app", "1-1")
		// It goes on only once the shutdown has come to it.
		app.Postinst = "touch /run/begun; until systemctl is-active " + job.Unit + " | grep -q deactivating; do sleep 0.05; done"
		m.publish(app)
		m.background(m.ctx, m.fetch(install("app"), "app >1-1"))
		m.await("/run/begun")
		return
	}
	c := boot(t, "apt")
	c.test()
	_ = c.command("systemctl", "poweroff").Run() // The shutdown may end it.
	eventually(t, "the container is off", c.off)
	status, err := os.ReadFile(c.dir + "/up/var/lib/dpkg/status")
	if must(t, err); !strings.Contains(string(status), "Package: app\nStatus: install ok installed\n") {
		t.Error("the shutdown cut the install short")
	}
}

func TestRebuiltDeb(t *testing.T) {
	on(t, apts, func(m *machine) {
		old := configured("1-1")
		old.Files["/lib/t/merged"], old.Files["/usr/share/t/diverted"], old.Files["/usr/share/t/excluded"] = "1", "1", "1"
		old.Files["/usr/share/t/moved"], old.Files["/usr/share/t/"+strings.Repeat("long", 40)] = "1", "#!1"
		old.Links = texts{"/usr/share/t/link": "app"}
		old.Control = texts{"triggers": "interest-noawait /usr/share/watched\n", "shlibs": "libt 1 app\n", "templates": "Template: app/q\nType: string\nDescription: q\n"}
		old.Postinst = "true"
		m.write("/etc/dpkg/dpkg.cfg.d/exclude", "path-exclude=/usr/share/t/excluded\n")
		m.sh("dpkg-divert --local --no-rename --add /usr/share/t/diverted; dpkg-statoverride --add daemon root 4750 /usr/share/t/app")
		m.preinstall(old, p("app.x", "1-1"), p("taker", "1-1"))
		m.write("/usr/share/t/diverted", "local")
		taker := p("taker", "2-1")
		taker.Files["/usr/share/t/moved"], taker.Replaces = "2", []string{"app"}
		m.publish(configured("2-1"), taker)
		t := m.fetch(patch, "app 1-1>2-1, taker 1-1>2-1")
		m.write("/usr/share/t/only-1-1", "changed after the fetch")
		const records = "cd /var/lib/dpkg; cat info/app.{conffiles,postinst,shlibs,templates,triggers} /lib/t/*; grep app triggers/File; dpkg -s app; stat -c %F /lib"
		before := m.picture() + m.sh(records)
		m.apply(t)
		m.apply(t.Reverse())
		m.same("after the rollback", m.picture()+m.sh(records), before)
	})
}

func TestIrreversible(t *testing.T) {
	on(t, some(), func(m *machine) {
		m.preinstall(p("lost", "1-1"), p("other", "1-1"))
		m.sh(m.either("rm /var/lib/dpkg/info/lost.list", "rm /srv/repo/lost*"))
		m.publish(p("lost", "2-1", "needed"), p("needed", "1-1"), p("other", "3-1", "spare"), p("spare", "2-1"))
		m.refuses(patch, "lost could not be rolled back")
		t := m.change(request{Upgrade: patch.Upgrade, AllowIrreversible: true}, "lost 1-1>2-1, needed >1-1a, other 1-1>3-1, spare >2-1a")
		m.fails(m.Verify(m.ctx, t.Reverse()), "lost cannot go back to 1-1")
		m.fails(m.Apply(m.ctx, t.Reverse()), "lost is at 2-1, and no archive of 1-1 could be had")
		m.want("cd /usr/share/t; grep . *", "lost:2-1\nneeded:1-1\nother:1-1")
	})
}

func TestKernelsSideBySide(t *testing.T) {
	on(t, dnfs, func(m *machine) {
		kernel := func(version string) pkg {
			return pkg{Name: "kernel", Version: version, Provides: []string{"installonlypkg(kernel)"}, Files: texts{"/usr/share/t/" + version: version}}
		}
		m.sh("rpm -i " + strings.Join(m.publish(kernel("1-1"), kernel("2-1"), kernel("3-1")), " "))
		m.preinstall(p("old-name", "1-1"))
		renamed := p("new-name", "2-1")
		renamed.Replaces = []string{"old-name"}
		m.publish(kernel("4-1"), renamed)
		before := m.picture()
		t := m.change(patch, "kernel >4-1, new-name >2-1, old-name 1-1>")
		m.want("ls /usr/share/t | xargs", "1-1 2-1 3-1 4-1 new-name")
		m.apply(t.Reverse())
		m.same("after the rollback", m.picture(), before)
	})
}

func TestDebiansOwnPackages(t *testing.T) {
	on(t, []string{"apt"}, func(m *machine) {
		m.write("/etc/apt/sources.list", "deb [trusted=yes] file:/srv/mirror ./\ndeb [trusted=yes] "+m.mirror.URL+"/mirror-upgrades ./\n")
		const state = "dpkg-query -Wf '${db:Status-Abbrev}${Package} ${Version} ${Conffiles}\n' | grep -v 'nginx'; apt-mark showauto; dpkg --verify; dpkg --audit"
		before := m.sh(state)
		t, err := m.Fetch(m.ctx, request{Install: texts{"nginx": ""}, Upgrade: patch.Upgrade}, m.tree)
		must(m.t, err)
		must(m.t, m.Verify(m.ctx, t))
		m.mirror.Close()
		m.apply(t)
		m.want("dpkg-query -W libc6 systemd | grep -c test1; systemctl is-active nginx || true", "2\ninactive")
		m.apply(t.Reverse())
		m.same("after the rollback", m.sh(state), before)

		// With systemd's library ahead of its programs, systemctl may not start.
		m.sh("rm " + job.Log)
		result := m.background(m.ctx, t)
		eventually(m.t, "systemd is being unpacked", func() bool {
			log, _ := os.ReadFile(job.Log)
			return strings.Contains(string(log), "Unpacking systemd (")
		})
		must(m.t, m.Abort(m.ctx))
		m.fails(result(), "killed")
		m.apply(t.Reverse())
		m.same("after a kill and its rollback", m.sh(state), before)
	})
}
