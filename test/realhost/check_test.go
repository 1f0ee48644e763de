//go:build realhost

package realhost

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// everyPath lists all that is on a container's disk and in its /run, with the time of its last change. The journal and
// the network's state move by themselves.
const everyPath = `find / /run /tmp -xdev \( -path /var/log/journal -o -path /run/log -o -path /run/systemd/netif \) -prune -o -printf '%p %s %C@\n' | sort`

// squeezed makes a table's columns one space apart.
func squeezed(table string) string { return regexp.MustCompile(` +`).ReplaceAllString(table, " ") }

func TestCheckTellsWhatCanBeManaged(t *testing.T) {
	t.Parallel()
	f := rig.NewFleetAt(t, bridgeAddress(t))
	c := newContainer(t, f, "n1")
	c.boot()
	c.put("/opt/lockstep-node", rig.Read(rig.StaticBinary(t, "lockstep-node")))
	unchanged := func(script string) (string, error) {
		t.Helper()
		before := c.sh(everyPath)
		out, err := c.try(script)
		if diff := cmp.Diff(before, c.sh(everyPath)); diff != "" {
			t.Errorf("%s has changed the machine (-before +after):\n%s", script, diff)
		}
		return squeezed(out), err
	}

	t.Log("it changes nothing, also where sshd has never run")
	out, err := unchanged("/opt/lockstep-node check")
	rig.Must(t, err)
	rig.Contains(t, out, "daemon ok /usr/local/bin/lockstep-node", "packages ok apt", "boot loader limited ", "OS image unused ",
		"fallback limited ", "other updaters ok ", "sshd ok ", "SELinux unused off")
	c.sh("systemctl stop ssh; rm -rf /run/sshd; mkdir /keys; mv /etc/ssh/ssh_host_* /keys")
	out, err = unchanged("/opt/lockstep-node check")
	rig.Must(t, err)
	rig.Contains(t, out, "sshd ok ")
	c.sh("mv /keys/* /etc/ssh; rmdir /keys; systemctl start ssh")

	t.Log("SELinux needs its tools")
	out, err = c.try(`rm -f /usr/sbin/restorecon
		unshare --mount sh -c 'mount -t tmpfs none /sys/fs && install -D /dev/null /sys/fs/selinux/enforce && /opt/lockstep-node check'`)
	rig.Contains(t, fmt.Sprint(err), "exit status 1")
	rig.Contains(t, squeezed(out), "SELinux fatal ", "install policycoreutils")

	t.Log("install spends no token on a machine that cannot have the daemon")
	install := fmt.Sprintf("/opt/lockstep-node install --server %s --token %s 2>&1", f.Address, strings.TrimSpace(f.OK("token", "create", "--uses", "1")))
	c.sh("mount --bind -o ro /usr/local /usr/local")
	for script, says := range map[string]string{"/opt/lockstep-node check": "daemon fatal", install: "cannot be managed:"} {
		out, err = unchanged(script)
		rig.Contains(t, fmt.Sprint(err), "exit status 1")
		rig.Contains(t, out, says+" /usr/local/bin cannot be written", "/usr/bin/lockstep-node")
	}
	rig.Contains(t, squeezed(c.sh("umount /usr/local && "+install)), "boot loader limited ", "has joined")
	c.Await(phase.Done)

	t.Log("the server has the same findings, and they follow the machine")
	agree := func(says ...string) {
		t.Helper()
		type node struct {
			Findings []struct{ Part, State, Detail string }
		}
		var local node
		var remote struct{ Nodes []node }
		rig.Must(t, json.Unmarshal([]byte(c.sh("lockstep-node check -o json 2>/dev/null || true")), &local))
		rig.Eventually(t, fmt.Sprint("the server has ", local), func() bool {
			rig.Must(t, json.Unmarshal([]byte(f.OK("get", "nodes", c.Name, "-o", "json")), &remote))
			return fmt.Sprint(remote.Nodes[0]) == fmt.Sprint(local)
		})
		rig.Contains(t, squeezed(f.OK("get", "nodes", c.Name)), says...)
	}
	agree("sshd ok ", "packages ok apt")
	c.put("/etc/ssh/sshd_config.d/no.conf", "PubkeyAuthentication no\n")
	c.put("/usr/bin/unattended-upgrade", "#!/bin/sh\n")
	c.put("/etc/apt/apt.conf.d/20auto-upgrades", `APT::Periodic::Unattended-Upgrade "1";`+"\n")
	c.sh("systemctl unmask apt-daily-upgrade.timer && systemctl enable apt-daily-upgrade.timer")
	agree("sshd limited ", "PubkeyAuthentication is no", "other updaters limited unattended-upgrades.service")
	c.sh("mv /usr/bin/apt-get /usr/bin/rpm /opt")
	agree("packages limited this machine has neither apt nor dnf")

	t.Log("an /etc in memory blocks the node for as long as it is there")
	c.sh("cp -a /etc /run/etc && mount --bind /run/etc /etc")
	agree("/etc fatal ")
	f.SetSecret("db", "the-secret-value", "--pool", "worker")
	f.Apply(native("app", storage("{path: /etc/app/db, contents: {secret: db}, on_change: none}")))
	c.AwaitMessage("/etc is in memory")
	c.sh("umount --lazy /etc")
	c.await("the config is written", "test -e /etc/app/db")
	f.Settle()

	t.Log("so does an overlay that keeps its changes in memory")
	c.sh("mkdir /run/up /run/work && mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/up,workdir=/run/work /etc")
	rig.Contains(t, c.sh("! lockstep-node check"), "/etc is in memory")
	c.sh("umount --lazy /etc")

	t.Log("a finding that quotes a secret reaches the server without it")
	c.sh("ln -s /etc/app/db /etc/ssh/sshd_config.d/db.conf")
	rig.Eventually(t, "the server hears of sshd's config", func() bool { return strings.Contains(f.OK("get", "nodes", c.Name), "db.conf") })
	rig.Contains(t, f.OK("get", "nodes", c.Name), "[secret]")
}
