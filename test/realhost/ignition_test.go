//go:build realhost

package realhost

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// ignitionStages runs in a container's dir. Without -platform and -root, Ignition would ask a cloud and write to this machine.
// Its files stage ends with SELinux labels, for which Debian has neither the settings nor the program.
const ignitionStages = `
mkdir -p work root bin up/etc/selinux
echo SELINUXTYPE=none >up/etc/selinux/config
printf '#!/bin/sh\ncat >/dev/null\n' >bin/setfiles
chmod +x bin/setfiles
mount -t tmpfs tmpfs /run
mount -t overlay overlay -o "lowerdir=$1/root,upperdir=$PWD/up,workdir=$PWD/work" root
for stage in fetch files; do
  PATH=$PWD/bin:$PATH IGNITION_CONFIG_FILE=$PWD/pointer.ign "$1/ignition" -platform file -root "$PWD/root" -stage $stage \
    -log-to-stdout -config-cache "$PWD/cache.json" -state-file "$PWD/state" -fetch-timeout 30s
done
rm -r root/etc/selinux/config
`

// provision returns what Ignition logged.
func (c *container) provision(pointer string) (string, error) {
	rig.Write(c.t, filepath.Join(c.dir, "pointer.ign"), pointer, 0o600)
	for _, dir := range []string{c.dir, filepath.Dir(c.dir)} { // Ignition writes a user's keys as that user.
		rig.Must(c.t, os.Chmod(dir, 0o711))
	}
	cmd := exec.Command("unshare", "--mount", "--propagation", "private", "sh", "-ec", ignitionStages, "sh", image(c.t, debian))
	cmd.Dir = c.dir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func firstBootFleet(t *testing.T) *rig.Fleet {
	return rig.NewFleetAt(t, bridgeAddress(t), "--ignition-listen", bridgeAddress(t), "--ignition-node-binary", rig.StaticBinary(t, "lockstep-node"))
}

func TestIgnitionGetsNothingWithoutTheToken(t *testing.T) {
	f := firstBootFleet(t)
	f.Apply(rig.Config("a", rig.Files("/etc/secret", "s")))
	pointer := regexp.MustCompile(`(?s)"httpHeaders": \[.*?\],`).ReplaceAllString(f.OK("token", "create", "--ignition"), "")
	c := newContainer(t, f, "stranger")
	log, err := c.provision(pointer)
	rig.Equal(t, "Ignition fails", err != nil, true)
	rig.Contains(t, log, "Unauthorized")
	for _, path := range []string{"cache.json", "up/etc/secret", "up/var/lib/lockstep/join-token", "up/usr/local/bin/lockstep-node"} {
		rig.Equal(t, path, rig.Read(filepath.Join(c.dir, path)), rig.Absent)
	}
}

func TestALinkThatIgnitionIsServedDeletesNoDirectory(t *testing.T) {
	for name, c := range map[string]struct{ path, overwrite, says, holds string }{
		"plain":     {"/etc/app", "false", "a non-symlink already exists", "data"},
		"overwrite": {"/etc/app", "true", "", "data"},
		"known":     {"/etc/motd", "false", "", "link"},
	} {
		t.Run(name, func(t *testing.T) {
			f := firstBootFleet(t)
			f.Apply(rig.Config("a", rig.Ignition("storage: {links: [{path: "+c.path+", target: /srv, overwrite: "+c.overwrite+"}]}")))
			machine := newContainer(t, f, "link-"+name)
			data := filepath.Join(machine.dir, "up/etc/app/app.conf")
			rig.Write(t, data, "data", 0o644)
			rig.Write(t, filepath.Join(machine.dir, "up/etc/motd"), "the image's", 0o644)

			log, err := machine.provision(f.OK("token", "create", "--ignition"))
			rig.Equal(t, "Ignition fails", err != nil, c.says != "")
			rig.Contains(t, log, c.says)
			holds := "link"
			if _, err := os.Readlink(filepath.Join(machine.dir, "up", c.path)); err != nil {
				holds = rig.Read(data)
			}
			rig.Equal(t, "what is at the path", holds, c.holds)
		})
	}
}

func TestALinkThatIgnitionLeavesReplacesAFileAfterTheJoin(t *testing.T) {
	f := firstBootFleet(t)
	f.Apply(rig.Config("a", rig.Ignition("storage: {links: [{path: /etc/issue.net, target: issue, overwrite: true}]}")))
	c := newContainer(t, f, "link-left")
	if log, err := c.provision(f.OK("token", "create", "--ignition")); err != nil {
		t.Fatalf("%v\n%s", err, log[max(len(log)-600, 0):])
	}
	c.boot()
	c.Await(phase.Done)
	c.expect("readlink /etc/issue.net", "issue")
	drop(f, "a")
	c.expect("cat /etc/issue.net", strings.TrimSpace(rig.Read(image(t, debian+"/root/etc/issue.net"))))
}

func TestIgnitionProvisionsAMachineThatJoinsWithNoReboot(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFirstBootFirstBootFirstBootFirstBootFirstB test"
	for name, firstBoot := range map[string]bool{"presets": true, "no-presets": false} {
		t.Run(name, func(t *testing.T) {
			f := firstBootFleet(t)
			entries := []string{
				unit("app.service", service("ExecStart=/bin/sleep infinity"), "enabled: true", `dropins: [{name: empty.conf, contents: ""}]`),
				"{name: fstrim.timer, mask: true}",
			}
			if firstBoot {
				entries = append(entries, "{name: systemd-time-wait-sync.service, enabled: false}",
					unit("aliased.service", service("ExecStart=/bin/sleep infinity")+"Alias=aliased-too.service\n", "enabled: true"))
			}
			f.Apply(rig.Config("a", rig.Ignition(units(entries...)+`,
  storage: {files: [{path: /etc/app/conf, mode: 0640, user: {name: alice}, group: {name: ops}, contents: {source: "data:,conf"}},
      {path: /etc/by-hand, contents: {source: "data:,ours"}}, {path: /opt/by-hand/conf, contents: {source: "data:,ours"}},
      {path: /etc/issue, contents: {source: "data:,ours"}}, {path: /etc/host.conf, append: [{source: "data:,%23 more%0A"}]}],
    directories: [{path: /srv/app}], links: [{path: /etc/app.link, target: app/conf}]},
  passwd: {groups: [{name: ops}], users: [{name: alice, groups: [ops], passwordHash: $6$a$b, sshAuthorizedKeys: [`+key+`]},
    {name: games, gecos: Games}, {name: root, sshAuthorizedKeys: [`+key+`]}]}`)))
			target, pointer := f.Pool("worker").GetTarget(), f.OK("token", "create", "--ignition", "--uses", "1")

			c := newContainer(t, f, name)
			if firstBoot { // The image's is empty, which systemd does not take for a first boot.
				rig.Write(t, filepath.Join(c.dir, "up/etc/machine-id"), "uninitialized\n", 0o644)
				rig.Must(t, os.Symlink("/dev/null", filepath.Join(c.dir, "up/etc/systemd/system/systemd-firstboot.service")))
			}
			rig.Write(t, filepath.Join(c.dir, "up/etc/by-hand"), "the builder's", 0o644)
			rig.Write(t, filepath.Join(c.dir, "up/opt/by-hand/conf"), "the builder's", 0o644)
			built := time.Now()
			rig.Eventually(t, "the image is older than Ignition's run", func() bool { return time.Since(built) > time.Second })
			log, err := c.provision(pointer)
			if err != nil {
				t.Fatalf("%v\n%s", err, log[max(len(log)-600, 0):])
			}
			secret := regexp.MustCompile(`lks1\.\w+\.(\w+)`).FindStringSubmatch(pointer)[1]
			rig.Equal(t, "the token is in a log", strings.Contains(log+rig.Read(f.Server.Log), secret), false)

			c.boot()
			boot := c.bootID()
			c.Await(phase.Done)
			// Debian's sshd does not read the file that Ignition writes keys to, so the daemon moves them.
			rig.Equal(t, "events", c.Phases(target), "Fetched Granted Staged Verified Done")
			rig.Equal(t, "the boot", c.bootID(), boot)
			c.expect("systemctl is-active app.service; stat -c '%U:%G %a' /etc/app/conf", "active\nalice:ops 640")
			c.expect("grep -c more /etc/host.conf; grep -c FirstBoot ~alice/.ssh/authorized_keys", "1\n1")
			c.expect("grep lockstep /etc/passwd /etc/group; ls /var/lib/lockstep | grep -e token -e first", "")

			drop(f, "a")
			c.expect("ls -d /etc/app /etc/app.link /srv/app 2>/dev/null; getent passwd alice; getent group ops", "")
			c.expect("find /etc/systemd/system -name 'app.*' -o -name 'aliased*' -o -lname /dev/null -name fstrim.timer", "")
			c.expect("cat /etc/by-hand /opt/by-hand/conf", "oursours")
			c.expect("grep -r FirstBoot /root/.ssh /home/alice/.ssh", "")
			c.expect("cat /etc/host.conf", strings.TrimSpace(rig.Read(image(t, debian+"/root/etc/host.conf"))))
			c.expect("cat /etc/issue; echo; id -un games; systemctl is-enabled lockstep-node.service", "ours\ngames\nenabled")
		})
	}
}

func TestIgnitionStartsNoServiceBeforeItsTemplatesAndSecrets(t *testing.T) {
	f := firstBootFleet(t)
	set := rig.Command(t, "lockstep", "--config", f.Path("data/admin.yaml"), "secret", "set", "db", "--pool", "worker")
	set.Stdin = strings.NewReader("s3cret")
	rig.Equal(t, "secret set", rig.Execute(t, set).Code, 0)
	// Each start of a service logs what it finds.
	reads := func(name string) string {
		return service("ExecStartPre=/bin/sh -c 'cat /etc/app/conf /etc/app/db >>/run/" + name + ".log 2>&1; true'\n" +
			"ExecStart=/bin/sleep infinity\nExecReload=/bin/true")
	}
	f.Apply(fmt.Sprintf(`{variant: lockstep, version: 1.0.0, name: web, pools: [worker],
  storage: {files: [
    {path: /etc/app/conf, template: true, contents: {inline: "{{ .Node.Name }} "}, on_change: [{reload: shipped}, {reload: idle}]},
    {path: /etc/app/db, contents: {secret: db}, on_change: none}]},
  systemd: {units: [{name: app.service, enabled: true, contents: %q}]}}`, reads("app")))
	c := newContainer(t, f, "templates")
	for _, name := range []string{"shipped", "idle"} {
		rig.Write(t, filepath.Join(c.dir, "up/etc/systemd/system", name+".service"), reads(name), 0o644)
	}
	wants := filepath.Join(c.dir, "up/etc/systemd/system/multi-user.target.wants")
	rig.Must(t, os.MkdirAll(wants, 0o755))
	rig.Must(t, os.Symlink("../shipped.service", filepath.Join(wants, "shipped.service")))
	if log, err := c.provision(f.OK("token", "create", "--ignition")); err != nil {
		t.Fatalf("%v\n%s", err, log[max(len(log)-600, 0):])
	}
	c.boot()
	c.Await(phase.Done)
	rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), "Fetched Granted Staged Verified Done")
	c.expect("systemctl is-active app shipped idle; true", "active\nactive\ninactive")
	c.expect("cat /run/app.log; echo; cat /run/shipped.log", c.Name+" s3cret\n"+c.Name+" s3cret")
	c.expect("ls /etc/systemd/system | grep -e ^shipped.service.d -e ^idle.service.d; stat -c %a /etc/app/db", "600")
}
