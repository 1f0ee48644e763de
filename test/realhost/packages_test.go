//go:build realhost

package realhost

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// bareContainer boots one with nothing of Lockstep's, and a user "me" who may use sudo.
func bareContainer(t *testing.T, name string) *container { return bareContainerOf(t, name, debian) }

func bareContainerOf(t *testing.T, name, image string) *container {
	bridgeAddress(t)
	c := newContainer(t, nil, name)
	c.image = image
	c.boot()
	c.sh(`useradd --create-home me && echo 'me ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/me && echo '127.0.0.1 localhost ` + name + `' >/etc/hosts`)
	return c
}

// upload replaces a folder in the user's home with one of this machine's.
func (c *container) upload(from, to string) {
	c.t.Helper()
	tar := exec.Command("tar", "-c", "--exclude", "lockstep", "-C", from, ".") // The bare server is big, and is not needed.
	archive, err := tar.StdoutPipe()
	rig.Must(c.t, err)
	rig.Must(c.t, tar.Start())
	_, err = c.feed(archive, fmt.Sprintf("cd ~me && rm -rf %[1]s && mkdir %[1]s && tar -x -C %[1]s", to))
	rig.Must(c.t, err)
	rig.Must(c.t, tar.Wait())
}

// typed runs lines as the user, up to the first error. What they export lasts, as it does in a terminal.
func (c *container) typed(lines string) string {
	c.t.Helper()
	c.put("/home/me/.typed", "set -eo pipefail\n[ ! -e .exported ] || . ./.exported\n"+lines+"\nexport -p >.exported\n")
	return c.sh("cd ~me && timeout 300 runuser -u me -- bash .typed 2>&1")
}

// refuses types lines that must fail, and say why.
func (c *container) refuses(lines, says string) {
	c.t.Helper()
	c.put("/home/me/.typed", lines) // With no -e, as in a terminal.
	_, err := c.try("cd ~me && timeout 300 runuser -u me -- bash .typed >&2")
	rig.Contains(c.t, fmt.Sprint(err), says)
}

func (c *container) await(what, script string) {
	c.t.Helper()
	rig.Eventually(c.t, what, func() bool {
		_, err := c.try(script)
		return err == nil
	})
}

// runs returns the version of the program that a unit is running now.
func (c *container) runs(unit string) string {
	c.t.Helper()
	return c.sh("/proc/$(systemctl show --value -p MainPID " + unit + ")/exe --version")
}

// shut makes the node's hooks of a kind wait, except for the health checks that come before the switch.
func (c *container) shut(kind string) {
	phases := "Granted|Drained|Staged|Rebooting"
	if kind == "health" {
		phases = "Rebooting"
	}
	c.put("/etc/lockstep/hooks/"+kind+".d/gate", "#!/bin/sh\nlockstep-node status | grep -qE 'Open attempt: +("+phases+")' || exit 0\n"+
		"touch /waiting\nwhile [ -e /shut ]; do sleep 0.1; done\n")
	c.sh("rm -f /waiting; touch /shut")
}

func (c *container) open(kind string) { c.sh("rm /shut /etc/lockstep/hooks/" + kind + ".d/gate") }

// site is a server's container and a node's, with the names that the manual gives them.
type site struct {
	*manual.Reader
	t            *testing.T
	server, node *container
}

func newSite(t *testing.T) *site {
	s := &site{manual.Read(t, manual.Packages), t, bareContainer(t, "lockstep"), bareContainer(t, "web-1")}
	for _, c := range []*container{s.server, s.node} {
		c.sh(fmt.Sprintf(`printf '%s lockstep.example.com\n%s web-1\n' >>/etc/hosts`, s.server.address, s.node.address))
	}
	key := s.server.typed("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; cat ~/.ssh/id_ed25519.pub")
	s.node.typed("mkdir .ssh; echo '" + key + "' >.ssh/authorized_keys")
	s.server.await("sshd answers", "ssh-keyscan -t ed25519 web-1 >~me/.ssh/known_hosts && test -s ~me/.ssh/known_hosts")
	s.server.upload(filepath.Join(checkout(t), "dist"), "dist")
	s.server.upload("../../examples", "examples")
	return s
}

func (s *site) follow(page, heading string) string {
	s.t.Helper()
	return s.server.typed(s.Next(page, heading))
}

// change starts a rollout that reboots the node.
func (s *site) change(contents string) {
	s.server.put("/home/me/change.yaml", rig.Config("change", rig.Files("/etc/change", contents)))
	s.server.typed("lockstep apply -f change.yaml")
}

// settle waits for the rollout, and returns the node's phases in it.
func (s *site) settle() string {
	s.t.Helper()
	s.server.typed("lockstep rollout status worker --wait")
	var list struct {
		Events []struct{ Phase, Config string }
	}
	rig.Must(s.t, json.Unmarshal([]byte(s.server.typed("lockstep get events --node web-1 -o json")), &list))
	var phases []string
	for _, e := range list.Events {
		if name := strings.TrimPrefix(e.Phase, "PHASE_"); e.Config == list.Events[len(list.Events)-1].Config {
			phases = append(phases, name[:1]+strings.ToLower(name[1:]))
		}
	}
	return strings.Join(phases, " ")
}

// secrets returns digests of what could never be made again.
func (s *site) secrets() []string {
	return []string{
		s.server.sh("cd /var/lib/lockstep-server && sha256sum seal.key ca.crt"),
		s.node.sh(`grep '"key"' /var/lib/lockstep/identity.json >/run/key && sha256sum /run/key`),
	}
}

const leftUnits = "find /etc/systemd /usr/lib/systemd -name '*lockstep*'"

// TestInstallPage is one story, as the page is. It goes on with the steps of other chapters that need real hosts.
func TestInstallPage(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server, node := s.server, s.node
	s.Next(installPage, "Build the packages") // checkout has run it.

	t.Log("from nothing to a finished rollout")
	node.sh("echo original >/etc/chrony.conf")
	start := s.Next(installPage, "Start the server")
	server.typed(start)
	s.follow(installPage, "Start the server")
	server.expect("stat -c %a ~me/seal.key", "600")
	server.expect("systemctl is-enabled lockstep-node; systemctl is-active lockstep-node", "disabled\ninactive")
	rig.Contains(t, s.follow(installPage, "Join a node"), "\nweb-1 ")
	boot := node.bootID()
	rig.Contains(t, s.follow(installPage, "Roll out a change"), "pool time.example.com iburst")
	const withNoReboot = "Fetched Granted Staged Verified Done"
	rig.Equal(t, "phases", s.settle(), withNoReboot)
	rig.Equal(t, "rebooted", node.bootID() != boot, false)
	node.expect("systemctl show --value -p FragmentPath lockstep-node | xargs realpath", "/usr/lib/systemd/system/lockstep-node.service")
	rig.Contains(t, server.typed("lockstep token create --ignition"), "https://lockstep.example.com:7444/config\"")
	secrets := s.secrets()

	t.Log("the server is confined, and comes back after a reboot")
	server.reboot()
	server.expect("systemd-analyze verify lockstep.service lockstep-node.service 2>&1", "")
	t.Log(server.sh("systemd-analyze security --threshold 15 lockstep >/run/score && tail -1 /run/score"))
	server.expect(`pid=$(systemctl show --value -p MainPID lockstep); ps -o user= -p $pid; grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/$pid/status
		nsenter --mount --target $pid touch /etc/written 2>&1 | grep -o Read-only`, "lockstep\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\nRead-only")

	t.Log("an upgrade between the switch and Verified, with the guard armed")
	node.shut("health")
	s.change("one")
	node.await("it checks its health", "test -e /waiting && test -x /var/lib/lockstep/spare/lockstep-node")
	server.upload(filepath.Join(checkout(t), "later"), "dist")
	s.follow(operatePage, "Upgrade")
	rig.Contains(t, server.runs("lockstep"), laterVersion)
	rig.Contains(t, node.runs("lockstep-node"), laterVersion)
	server.expect("systemctl is-active lockstep-node; grep -c advertise /etc/lockstep/server.env", "inactive\n1")

	t.Log("the package will not go in the middle of that update")
	_, err := node.try("apt-get remove -y lockstep-node")
	rig.Contains(t, fmt.Sprint(err), "An update of this node is under way")
	node.open("health")
	rig.Equal(t, "phases", s.settle(), rig.WholeUpdate)

	t.Log("a hook may upgrade the package")
	node.put("/etc/lockstep/hooks/drain.d/upgrade", "#!/bin/sh\necho ran >>/upgrades\ndpkg --install ~me/lockstep-node.deb\n")
	s.change("two")
	rig.Equal(t, "phases", s.settle(), rig.WholeUpdate)
	node.expect("rm /etc/lockstep/hooks/drain.d/upgrade; cat /upgrades; dpkg --audit", "ran")

	t.Log("purging and installing again lose nothing")
	node.put("/etc/lockstep/hooks/undrain.d/mine", "#!/bin/sh\ntouch /undrained\n")
	history := server.typed("lockstep rollout history -o json")
	s.follow(installPage, "Remove the packages")
	for _, c := range []*container{server, node} {
		c.expect("pgrep lockstep; ls /usr/bin/lockstep* /etc/lockstep/server.env 2>/dev/null; systemctl --failed --no-legend | grep lockstep; "+leftUnits, "")
	}
	node.expect("ls /etc/lockstep/hooks/undrain.d", "mine")
	server.typed(start)
	node.typed("sudo apt-get install -y ./lockstep-node.deb; sudo lockstep-node install")
	rig.Equal(t, "keys", s.secrets(), secrets)
	rig.Equal(t, "history", server.typed("lockstep rollout history -o json"), history)
	server.typed("lockstep delete config 40-chrony")
	rig.Equal(t, "phases", s.settle(), withNoReboot)
	node.expect("cat /etc/chrony.conf /etc/change", "original\ntwo")

	t.Log("if it is made to go after a switch, the guard rolls back without it")
	server.put("/home/me/pool.yaml", rig.Pool("worker", "rollout: {confirmTimeout: 10s}"))
	server.typed("lockstep apply -f pool.yaml")
	node.shut("health")
	s.change("three")
	node.await("it checks its health", "test -e /waiting")
	boot = node.bootID()
	node.expect("rm /undrained; cat /etc/change; systemctl stop lockstep-node && dpkg --purge lockstep-node >/dev/null; ls /usr/bin | grep lockstep", "three")
	node.open("health")
	node.awaitBoot(boot)
	node.expect("cat /etc/change; ls /undrained 2>/dev/null; systemctl --failed --no-legend | grep lockstep", "two")

	t.Log("a daemon that is not the package's is left alone, until it is moved over")
	node.typed("dpkg-deb --extract lockstep-node.deb bare; sudo bare/usr/bin/lockstep-node install")
	rig.Contains(t, s.settle(), "Failed Rolled_back", rig.WholeUpdate)
	const pid = "systemctl is-enabled lockstep-node && systemctl show -p MainPID lockstep-node"
	before := node.sh(pid)
	rig.Contains(t, node.typed("sudo dpkg --install lockstep-node.deb; sudo dpkg --purge lockstep-node; sudo dpkg --install lockstep-node.deb"), "runs another copy")
	node.expect(pid, before)
	node.typed(s.Next(installPage, "Without a package"))
	node.expect("systemctl is-enabled lockstep-node; readlink /proc/$(systemctl show --value -p MainPID lockstep-node)/exe", "enabled\n/usr/bin/lockstep-node")

	t.Log("a restore that cannot work changes nothing")
	const (
		data     = "/var/lib/lockstep-server"
		settings = "cat /etc/lockstep/server.env; ls /var/tmp | grep -v systemd-private; "
		state    = settings + "ls " + data + "; systemctl show -p MainPID lockstep"
		wrongKey = "mv seal.key right.key; printf '%064d' 0 >seal.key\n"
	)
	restore := s.Next(operatePage, "Restore a server")
	server.sh("systemctl stop lockstep && mount --bind " + data + " " + data + " && systemctl start lockstep")
	before, flags := server.sh(state), server.sh(settings+"true")
	server.refuses(restore, "cannot stat 'fleet.backup'")
	server.typed("lockstep backup fleet.backup")
	server.refuses(wrongKey+restore, "was not sealed with the key")
	server.refuses("mv right.key seal.key; mv fleet.backup whole; head -c -9 whole >fleet.backup\n"+restore, "damaged")
	server.expect(state, before)

	t.Log("a backup is restored into a mount point, twice")
	server.typed("mv whole fleet.backup\n" + restore + restore)
	server.expect(settings+"systemctl restart lockstep", flags)
	server.expect("ls -d "+data+"/old.*/etcd "+data+"/old.*/seal.key | wc -l", "4")
	server.refuses("lockstep status --config lockstep.yaml", "date from before a restore")
	rig.Contains(t, server.typed(s.Next(operatePage, "Before you resume")), "paused by the restore")
	rig.Equal(t, "keys", s.secrets(), secrets)
	rig.Eventually(t, "the node is back", func() bool { return strings.Contains(server.typed("lockstep get nodes -o json"), `"connected": true`) })
	server.typed("lockstep rollout resume worker")
	node.sh("echo 'pool time.example.com' >>/etc/chrony.conf") // The example's health check asks for one.
	s.follow("docs/configure.md", "Give nodes their hooks")
	s.change("four")
	rig.Equal(t, "phases", s.settle(), rig.WholeUpdate)
	node.expect("find /var/lib/load-balancer; find /etc/lockstep ! -user root", "/var/lib/load-balancer")
	rig.Contains(t, node.typed(s.Next("docs/troubleshoot.md", "Where to look first")), "web-1", "Done", "lockstep-node[")

	s.follow(operatePage, "Take a node out")
	node.expect("systemctl is-enabled lockstep-node; pgrep lockstep", "disabled")
	rig.Equal(t, "nodes", strings.Contains(server.typed("lockstep get nodes -o json"), "web-1"), false)

	t.Log("the fleet moves to an external etcd, and the other machine becomes its second server")
	node.upload(filepath.Join(checkout(t), "dist"), "dist")
	node.typed("sudo dpkg --install dist/lockstep_*.deb")
	files := t.TempDir()
	hosts := secureEtcd(t, gateway, files)
	rig.Write(t, filepath.Join(files, "seal.key"), server.sh("cat ~me/seal.key")+"\n", 0o600)
	etcdFlags := regexp.MustCompile("(?m)^--seal-key [^`]+").FindString(rig.Read(filepath.Join(manual.Root(t), operatePage)))
	for _, c := range []*container{server, node} {
		c.sh(`sed -i '/^LOCKSTEP_SERVER_FLAGS=/ s#"$# ` + strings.Join(strings.Fields(etcdFlags), " ") + `"#' /etc/lockstep/server.env`)
		c.upload(files, "files")
		c.sh("echo '" + hosts + "' >>/etc/hosts; chown -R me ~me/files; mv ~me/files/* ~me")
	}
	authority, several := server.sh("cat "+data+"/ca.crt"), s.Next(operatePage, "Several servers")
	server.typed("rm fleet.backup; lockstep backup fleet.backup")
	server.refuses(several, "lockstep.service failed")
	server.await("it says why", "journalctl -u lockstep | grep 'a fleet that is not in this etcd'")
	etcd := server.sh(`systemctl stop lockstep; grep -o -e '--etcd [^"]*' /etc/lockstep/server.env`)
	server.typed(strings.Replace(restore, "--restore-only", "--restore-only "+etcd, 1))
	node.typed(several)
	node.refuses(wrongKey+several, "differ")
	node.sh("systemctl restart lockstep")
	for _, c := range []*container{server, node} {
		c.expect("test ! -e "+data+"/etcd && cat "+data+"/ca.crt", authority)
	}

	t.Log("the seal key is replaced twice, and no key is lost")
	node.sh("systemctl stop lockstep")
	const sealPage, sealHeading, newKeyFlag = "docs/seal-key.md", "Replace the seal key", " --new-seal-key /etc/lockstep/new-seal.key"
	install, move := s.Next(sealPage, sealHeading), s.Next(sealPage, sealHeading)
	for _, digit := range []string{"1", "2"} {
		server.typed("printf '%064d' " + digit + " >new-seal.key\n" + install)
		server.refuses("printf '%064d' 9 >new-seal.key\n"+install, "differ")
		server.sh(`sed -i '/^LOCKSTEP_SERVER_FLAGS=/ s#"$#` + newKeyFlag + `"#' /etc/lockstep/server.env; systemctl restart lockstep`)
		server.typed(move)
		server.sh("sed -i 's#" + newKeyFlag + "##' /etc/lockstep/server.env; systemctl restart lockstep")
	}
	server.expect("cd /etc/lockstep; cmp seal.key.~1~ ~me/seal.key && cat seal.key.~2~ seal.key | tr -d 0", "12")

	t.Log("a backup from before a change of CA is refused")
	const asAdmin = "LOCKSTEP_CONFIG=" + data + "/admin.yaml lockstep "
	server.sh(asAdmin + "ca rotate")
	server.await("the old CA is dropped", asAdmin+"ca finish --force && test $(grep -c BEGIN "+data+"/ca.crt) = 1")
	server.refuses(restore, "from before the fleet's CA was replaced")
}

// providesSystemd stands in for Fedora's package in Debian's rpm database, which knows of nothing that dpkg has installed.
const providesSystemd = `Name: systemd
Version: 1
Release: 1
Summary: What lockstep-node needs
License: none
BuildArch: noarch
%description
%files
`

func TestRPMs(t *testing.T) {
	t.Parallel()
	for dnf, image := range map[string]string{"dnf": "debian-13", "dnf5": "debian-14"} {
		t.Run(dnf, func(t *testing.T) {
			t.Parallel()
			testRPMs(t, dnf+" --assumeyes --refresh ", bareContainerOf(t, "rpm", image))
		})
	}
}

func testRPMs(t *testing.T, dnf string, c *container) {
	const (
		states = "systemctl is-enabled lockstep lockstep-node; systemctl is-active lockstep lockstep-node"
		join   = `export LOCKSTEP_CONFIG=/var/lib/lockstep-server/admin.yaml; systemctl enable --now lockstep &&
			lockstep-node install --server localhost:7443 --token "$(lockstep token create)" && lockstep rollout status worker --wait`
		keys = `sha256sum /var/lib/lockstep-server/seal.key && grep '"key"' /var/lib/lockstep/identity.json | sha256sum`
	)
	publish := func(build string) {
		rpms, err := filepath.Glob(filepath.Join(checkout(t), build, "*.rpm"))
		rig.Must(t, err)
		for _, rpm := range rpms {
			c.put("/srv/rpms/"+filepath.Base(rpm), rig.Read(rpm))
		}
		c.sh("createrepo_c /srv/rpms")
	}
	c.put("/etc/yum.repos.d/lockstep.repo", "[lockstep]\nname=Lockstep\nbaseurl=file:///srv/rpms\ngpgcheck=0\n")
	c.put("/tmp/systemd.spec", providesSystemd)
	c.sh("rpmbuild --quiet -bb -D '_topdir /tmp/rpm' -D '_rpmdir /srv/rpms' /tmp/systemd.spec")
	publish("dist")
	c.sh(dnf + "install lockstep lockstep-node && systemctl preset lockstep lockstep-node")
	c.expect(states+"; rpm --query systemd; rpm --verify lockstep lockstep-node", "disabled\ndisabled\ninactive\ninactive\nsystemd-1-1.noarch")
	c.expect(`for name in lockstep lockstep-node; do
		grep -l "__complete" /usr/share/bash-completion/completions/$name /usr/share/zsh/site-functions/_$name /usr/share/fish/vendor_completions.d/$name.fish
	done | wc -l`, "6")
	c.sh("echo '# mine' >>/etc/lockstep/server.env; " + join)
	before := c.sh(keys)

	publish("later")
	c.sh(dnf + "upgrade")
	c.expect(states+"; tail -1 /etc/lockstep/server.env", "enabled\nenabled\nactive\nactive\n# mine")
	rig.Contains(t, c.runs("lockstep"), laterVersion)
	rig.Contains(t, c.runs("lockstep-node"), laterVersion)

	c.sh(dnf + "remove lockstep lockstep-node")
	c.expect("rpm --query --all 'lockstep*'; pgrep lockstep; "+leftUnits, "")
	c.sh(dnf + "install lockstep lockstep-node && " + join)
	c.expect(keys, before)
}

func TestBuild(t *testing.T) {
	t.Parallel()
	dir := checkout(t)
	rig.Equal(t, "files with a good checksum", strings.Count(bash(t, dir, "cd dist && sha256sum --check SHA256SUMS"), ": OK"), 6)
	for _, name := range []string{"lockstep", "lockstep-node"} {
		program, err := elf.Open(filepath.Join(dir, "dist/linux-amd64", name))
		rig.Must(t, err)
		rig.Equal(t, name+" needs a loader", slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
		rig.Must(t, program.Close())
	}
	for args, says := range map[string]string{"--arch mips": "amd64 or arm64", "--version 1.2": "not like 1.2.3", "--out": "needs a value", "x": "unknown argument"} {
		r := rig.Execute(t, exec.Command(filepath.Join(dir, "deploy/build"), strings.Fields(args)...))
		rig.Equal(t, "exit code of "+args, r.Code, 2)
		rig.Contains(t, r.Stderr, says)
	}
}
