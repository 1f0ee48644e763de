//go:build realhost

package packages

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/testrepo"
)

const ownState = `find / -xdev \( -path /tmp -o -path /var/log/journal -o -path /usr/share -o -path ` + storeDir + ` \) -prune -o \
	-type f ! -name '*-shm' -size +0 -printf '%p %s %T@\n' | sort | sha256sum`

func TestInstallAndDrop(t *testing.T) {
	on(t, some(), func(m *machine) {
		app := p("app", "1-1", "libc++6")
		app.Recommends = []string{"extra"}
		m.publish(app, p("libc++6", "1:1-1"), p("extra", "1-1"), p("g++", "1-1", "libc++6"))
		m.picture() // dnf makes its own files when it first runs.
		before := m.sh(ownState)
		const added = "app >1-1, extra >1-1a, g++ >1-1, libc++6 >1:1-1a"
		m.resolves(install("app", "g++"), added)
		m.want("find "+storeDir+" -name '*.deb' -o -name '*.rpm'", "")
		first := m.fetch(install("app", "g++"), added)
		m.same("the machine's own state", m.sh(ownState), before)
		m.want("stat -c %a "+storeDir, "700")
		paths, err := m.Contents(m.ctx, "app", first.Changes[0].After)
		must(m.t, err)
		m.same("the contents", fmt.Sprint(paths), "[/usr/share/t/app]")

		m.mirror.Close()
		m.fails(m.Check(m.ctx, first), "app is not installed, and should be at 1-1")
		must(m.t, m.Verify(m.ctx, first))
		m.apply(first)
		m.apply(first)
		m.fails(m.Verify(m.ctx, first), "changed in the meantime")

		r := install("app", "g++")
		r.Own = []string{"app", "extra", "g++", "libc++6"}
		m.resolves(r, "")
		r.Install = texts{"g++": "", "libc++6": ""}
		m.change(r, "app 1-1>, extra 1-1a>, libc++6 1:1-1a>1:1-1")
		r.Install = texts{"g++": ""}
		m.change(r, "libc++6 1:1-1>1:1-1a")
		r.Install = nil
		last := m.change(r, "g++ 1-1>, libc++6 1:1-1a>")
		m.want("ls /usr/share/t 2>/dev/null || true", "")

		must(m.t, m.Keep(m.ctx, []host.Transaction{last}, nil))
		m.want("ls "+storeDir+"/archives | wc -l; ls "+storeDir+"/saved", "4\n"+last.Saved)
		m.apply(last.Reverse())
		must(m.t, m.Keep(m.ctx, nil, nil))
		m.want("cd "+storeDir+"; ls archives | wc -l; ls saved ballast 2>/dev/null | grep -v : || true", m.either("0", "4"))
	})
}

func TestRefusals(t *testing.T) {
	on(t, some(), func(m *machine) {
		provider, rival := p("provider", "1-1"), p("rival", "1-1")
		provider.Provides, rival.Conflicts = []string{"virtual"}, []string{"lockstep-node"}
		m.preinstall(p("lib", "1-1"), p("user", "1-1", "lib"), p("held", "1-1"), p("lockstep-node", "1-1"))
		m.publish(p("nginx", "1-1"), p("foo", "1-1"), provider, rival, p("held", "2-1"), p("eager", "1-1", "held >= 2"), p("orphan", "1-1", "nothing"))
		m.hold("held", "1-1")

		for _, name := range []string{"ngin.x", "ngin", "foo+", "virtual", "foo-1", "foo.noarch"} {
			m.refuses(install(name), "no such package as "+name)
		}
		m.refuses(install("ngin."), "is not a package's name")
		m.refuses(request{Install: texts{"foo": ""}, Proven: texts{"--yes": "1"}}, "is not a package's name")
		m.refuses(request{Install: texts{"foo": ""}, Proven: texts{"foo": "*"}}, "is not a package's version")
		m.refuses(install("foo=3-1"), "lack version 3-1 of foo; they have 1-1")
		m.refuses(request{Install: texts{"foo": ""}, Proven: texts{"foo": "3-1"}}, "lack version 3-1 of foo, which other nodes were given")
		m.refuses(install("orphan"), "nothing")
		m.refuses(install("held=2-1"), "held is held at 1-1")
		m.refuses(install("eager"), "held is held at 1-1")
		m.refuses(request{Remove: []string{"held"}}, "held is held at 1-1")
		m.refuses(request{Remove: []string{"lib"}}, "would also remove user")
		m.refuses(install("rival"), "would remove lockstep-node")
		m.write("/etc/dnf/protected.d/test.conf", "user\n")
		m.refuses(request{Remove: []string{m.either("dash", "user")}}, "cannot do without")

		t := m.fetch(install("foo"), "foo >1-1")
		unlock := m.lockDatabase()
		m.fails(m.Verify(m.ctx, t), "perl (process")
		unlock()
		m.sh("for f in " + storeDir + "/archives/*." + m.either("deb", "rpm") + "; do echo >>$f; done")
		m.fails(m.Verify(m.ctx, t), "is damaged")
		m.fails(m.Apply(m.ctx, t), "is damaged")
		m.apply(t.Reverse())

		m.mirror.Close()
		m.refuses(install("foo"), "the repositories cannot be read")
		silent, err := net.Listen("tcp", strings.TrimPrefix(m.mirror.URL, "http://"))
		must(m.t, err)
		m.tree["/etc/apt/apt.conf.d/timeout"], m.tree["/etc/dnf/dnf.conf"] = `Acquire::http::Timeout "1";`, "[main]\ntimeout=1\n"
		m.refuses(install("foo"), "the repositories cannot be read")
		must(m.t, silent.Close())

		m.sh(m.either("dpkg --unpack ", "rpm -i --force ") + m.publish(p("lib", "2-1"))[0])
		m.refuses(install("foo"), "the package database is not whole: lib is at")
		m.resolves(install("user"), "")
	})
}

func TestRoom(t *testing.T) {
	on(t, some(), func(m *machine) {
		big, boot := p("big", "1-1"), p(m.either("linux-image-9", "kernel-core"), "1-1")
		big.Files["/opt/big"] = strings.Repeat("x", 2<<20)
		m.publish(big, boot, p("small", "1-1"))
		m.sh("mount -t tmpfs -o size=1m tmpfs /opt; mount -t tmpfs -o size=1m tmpfs /boot; head -c 600000 /dev/zero >/boot/initrd.img-8")
		m.refuses(install("big"), "too little room for /opt")
		m.refuses(install(boot.Name), "too little room for /boot")
		m.sh("rm -r " + storeDir + "/*; mount -t tmpfs -o size=10m tmpfs " + storeDir)
		m.refuses(install("small"), "too little room for "+storeDir)

		// The rollback has the ballast's room.
		m.sh("mount -o remount,size=40m " + storeDir)
		t := m.change(install("small"), "small >1-1")
		m.sh("cat /dev/zero >" + storeDir + "/filler 2>/dev/null || true")
		m.apply(t.Reverse())
	})
}

func TestRoomForTheFallbackOfAReplacedKernel(t *testing.T) {
	on(t, []string{"apt"}, func(m *machine) { // dnf installs kernels side by side.
		const name = "linux-image-9"
		m.preinstall(p(name, "1-1"))
		m.publish(p(name, "2-1"))
		// A new initramfs fits beside the old one. A third, which a rollback makes while the fallback has the first, does not.
		m.sh("mount -t tmpfs -o size=2m tmpfs /boot; head -c 800000 /dev/zero >/boot/initrd.img-9")
		m.refuses(patch, "too little room for /boot")
		m.sh("mount -o remount,size=3m /boot")
		m.change(patch, name+" 1-1>2-1")
	})
}

func TestReplaceAndRestore(t *testing.T) {
	on(t, all, func(m *machine) {
		old, replacement, base := p("timesyncd", "1-1"), p("clockd", "1-1"), p("base", "1-1", "time-daemon")
		old.Provides, replacement.Provides, replacement.Conflicts = []string{"time-daemon"}, []string{"time-daemon"}, []string{"timesyncd"}
		old.Conffiles = texts{"/etc/t/timesyncd": "1"}
		m.preinstall(old, base)
		m.markAutomatic("timesyncd")
		m.publish(replacement)
		m.write("/etc/t/timesyncd", "edited")
		before := m.picture()
		t := m.change(install("clockd"), "clockd >1-1, timesyncd 1-1a>")
		m.mirror.Close()
		m.apply(t.Reverse())
		m.same("after the rollback", m.picture(), before)
		m.apply(t)

		removed := t.Changes[1].Before
		must(m.t, m.Keep(m.ctx, nil, []host.Release{removed}))
		r := request{Install: texts{"clockd": ""}, Own: []string{"clockd"}, Restore: map[string]host.Release{"timesyncd": removed}}
		m.resolves(r, "")
		r.Install = nil
		m.change(r, "clockd 1-1>, timesyncd >1-1a")
		if !m.rpm {
			m.same("after the return", m.picture(), before)
		}
	})
}

func TestPatchAndVersions(t *testing.T) {
	on(t, all, func(m *machine) {
		waiting := func(refresh bool, want string) {
			m.t.Helper()
			got, err := m.Waiting(m.ctx, refresh)
			must(m.t, err)
			m.same("the upgrades that wait", fmt.Sprint(got), want)
		}
		m.preinstall(p("app", "1-1", "lib = 1-1"), p("lib", "1-1"), p("held", "1-1"), p("fix", "1-1"), p("stuck", "1-1"), p("core", "1-1"),
			p("fan", "1-1", "core = 1-1"))
		m.markAutomatic("lib")
		m.hold("held", "1-1")
		waiting(false, "[]")
		m.publish(p("app", "2-1", "lib = 2-1", "new"), p("lib", "2-1"), p("app", "3-1", "lib = 3-1", "new"), p("lib", "3-1"),
			p("new", "1-1"), p("new", "2-1"), p("held", "2-1"), p("stuck", "2-1", "held >= 2"), p("core", "2-1"))
		security, fix := testrepo.New(m.t, "/srv/security"), p("fix", "2-1")
		security.Label, fix.Security = "Debian-Security", true
		m.build(security, fix)
		m.write(m.either("/etc/apt/sources.list.d/s.list", "/etc/yum.repos.d/s.repo"),
			m.either("deb [trusted=yes] ", "[s]\nname=s\ngpgcheck=0\nbaseurl=")+m.mirror.URL+m.either("/security ./\n", "/security\n"))
		const upgrades = "[{app 3-1 false} {core 2-1 false} {fix 2-1 true} {held 2-1 false} {lib 3-1 false} {stuck 2-1 false}]"
		waiting(true, upgrades)
		asked := m.requests.Load()
		waiting(false, upgrades)
		m.same("the requests to the mirror", fmt.Sprint(m.requests.Load()), fmt.Sprint(asked))

		m.resolves(patch, "app 1-1>3-1, fix 1-1>2-1, lib 1-1a>3-1a, new >2-1a")
		m.resolves(request{Upgrade: &host.Upgrade{Security: true}}, "fix 1-1>2-1")
		m.resolves(request{Upgrade: &host.Upgrade{Only: []string{"absent", "held"}}}, "")
		m.resolves(request{Upgrade: patch.Upgrade, Install: texts{"app": "1-1"}}, "fix 1-1>2-1")
		m.refuses(request{Upgrade: patch.Upgrade, Proven: texts{"new": "1.5-1"}}, "lack version 1.5-1 of new, which other nodes were given")
		m.change(request{Upgrade: patch.Upgrade, Proven: texts{"app": "2-1", "lib": "2-1", "new": "1-1", "fix": "0.5-1", "absent": "1-1"}},
			"app 1-1>2-1, lib 1-1a>2-1a, new >1-1a")
		m.change(request{Upgrade: &host.Upgrade{Only: []string{"app"}}}, "app 2-1>3-1, lib 2-1a>3-1a")
		m.change(install("app=2-1"), "app 3-1>2-1, lib 3-1a>2-1a")

		// With no indexes of its own, it takes the machine's.
		m.sh(m.either("apt-get update", m.Name()+" makecache") + "; rm -rf " + storeDir)
		m.mirror.Close()
		got, err := m.Waiting(m.ctx, false)
		must(m.t, err)
		if !slices.Contains(got, host.WaitingUpgrade{Name: "fix", Version: "2-1", Security: true}) {
			m.t.Errorf("the machine's own indexes give %v", got)
		}
	})
}

func TestRepositoryFromTheTree(t *testing.T) {
	on(t, all, func(m *machine) {
		m.publish(p("unsigned", "1-1"))
		signed := testrepo.New(m.t, "/srv/signed")
		signed.Key = testrepo.NewKey(m.t)
		app := p("app", "1-1")
		app.Recommends = []string{"unsigned"}
		m.build(signed, app)
		m.tree["/etc/apt/sources.list.d/signed.sources"] = "Types: deb\nURIs: " + m.mirror.URL + "/signed\nSuites: ./\nSigned-By: /opt/keys/test.gpg\n"
		m.tree["/etc/yum.repos.d/signed.repo"] = "[signed]\nname=signed\ngpgcheck=1\nbaseurl=" + m.mirror.URL + "/signed\ngpgkey=file:///opt/keys/test-$releasever\n"
		m.tree["/etc/apt/apt.conf.d/lean"], m.tree["/etc/dnf/dnf.conf"] = `APT::Install-Recommends "false";`, "[main]\ninstall_weak_deps=False\n"
		trust := func(key *testrepo.Key) {
			m.tree["/opt/keys/test.gpg"], m.tree["/opt/keys/test-9"] = key.Binary, key.Armored
		}

		trust(testrepo.NewKey(m.t))
		m.refuses(install("app"), "key")
		trust(signed.Key)
		m.change(install("app"), "app >1-1")
		m.want("ls /opt; rpm -qa 'gpg-pubkey*' 2>/dev/null", "")
	})
}

func TestEpochZero(t *testing.T) {
	on(t, []string{"apt"}, func(m *machine) {
		m.publish(p("app", "0:1-1", "lib"), p("app", "0:2-1", "lib"), p("lib", "0:1-1"), p("lib", "0:2-1"))
		m.change(request{Install: texts{"app": "1-1"}, Proven: texts{"lib": "1-1"}}, "app >1-1, lib >1-1a")
		m.apply(m.change(patch, "app 1-1>2-1, lib 1-1a>2-1a").Reverse())
	})
}

func TestPhasedUpdatesWait(t *testing.T) {
	on(t, apts, func(m *machine) {
		m.preinstall(p("app", "1-1"))
		phased := p("app", "3-1")
		phased.Fields = []string{"Phased-Update-Percentage: 99"}
		m.publish(p("app", "2-1"), phased)
		m.resolves(patch, "app 1-1>2-1")
		m.tree["/etc/apt/apt.conf.d/phased"] = `APT::Get::Always-Include-Phased-Updates "true";`
		m.resolves(patch, "app 1-1>3-1")
	})
}

func TestUpdaters(t *testing.T) {
	on(t, []string{"apt", "dnf"}, func(m *machine) {
		count := func(want int) {
			m.t.Helper()
			updaters, err := m.Updaters(m.ctx)
			if must(m.t, err); len(updaters) != want {
				m.t.Fatalf("the updaters are %v", updaters)
			}
		}
		timer := m.either("apt-daily-upgrade.timer", "dnf-automatic.timer")
		count(0)
		m.sh("ln -s true /usr/bin/unattended-upgrade; rm -f /etc/systemd/system/" + timer)
		m.write("/etc/systemd/system/"+timer, "[Timer]\nOnActiveSec=1y\n[Install]\nWantedBy=timers.target\n")
		m.sh("systemctl enable " + timer)
		count(0)
		m.write("/etc/apt/apt.conf.d/20auto-upgrades", `APT::Periodic::Unattended-Upgrade "1";`)
		m.write("/etc/dnf/automatic.conf", "[commands]\napply_updates = yes\n")
		count(1)
		m.sh("systemctl disable --now " + timer)
		count(0)
	})
}
