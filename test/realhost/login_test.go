//go:build realhost

package realhost

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func sshOptions(key string) []string {
	return []string{
		"-F", "none", "-i", key, "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
		"-o", "LogLevel=error", "-o", "ConnectTimeout=60", "-o", "ServerAliveInterval=10", "-o", "KexAlgorithms=curve25519-sha256",
	}
}

func TestKeysLogInOverRealSSH(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, dir, public := all[0], t.TempDir(), map[string]string{}
	for _, name := range []string{"first", "second", "own"} {
		run(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", filepath.Join(dir, name))
		public[name] = strings.TrimSpace(rig.Read(filepath.Join(dir, name+".pub")))
	}
	admitted := func(want ...string) {
		t.Helper()
		c.awaitBoot("")
		var got []string
		for _, name := range []string{"first", "second", "own"} {
			if out, _ := exec.Command("ssh", append(sshOptions(filepath.Join(dir, name)), "ops@"+c.address, "id -un")...).Output(); string(out) == "ops\n" {
				got = append(got, name)
			}
		}
		rig.Equal(t, "the keys that log in", got, want)
	}
	user := func(key string) string {
		return rig.Config("ops", rig.Ignition(fmt.Sprintf("passwd: {users: [{name: ops, sshAuthorizedKeys: [%q]}]}", public[key])))
	}

	f.Roll(user("first"))
	admitted("first")
	c.sh(fmt.Sprintf("echo %q >> ~ops/.ssh/authorized_keys; echo mine > ~ops/work", public["own"]))
	f.Roll(user("second"))
	rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), rebootless)
	admitted("second", "own")

	t.Log("the keys follow sshd to another file, and back")
	f.Roll(rig.Config("sshd", rig.Files("/etc/ssh/sshd_config.d/keys.conf", "AuthorizedKeysFile /etc/ssh/keys/%u\n")))
	admitted("second")
	drop(f, "sshd")
	admitted("second", "own")

	t.Log("links that the user plants lead the daemon nowhere")
	c.sh("mkdir /root/secret; echo secret > /root/secret/authorized_keys")
	const secret = "stat -c '%U %a' /root/secret /root/secret/*; cat /root/secret/*"
	before := c.sh(secret)
	c.sh("runuser -u ops -- sh -ec 'cd ~ops; ln -s /root/secret conf; mv .ssh ssh; ln -s /root/secret .ssh'")
	f.Apply(rig.Config("file", rig.Files("/home/ops/conf/authorized_keys", "x")))
	c.AwaitMessage("link")
	f.OK("delete", "config", "file")
	f.Apply(user("first"))
	f.Run("rollout", "status", "worker", "--wait", "--timeout", "15s") // It may refuse the link, or set it aside.
	c.expect(secret, before)
	c.sh("runuser -u ops -- sh -ec 'cd ~ops; rm -r .ssh; mv ssh .ssh'")

	t.Log("a user that is dropped cannot log in, and its home stays")
	drop(f, "ops")
	admitted()
	c.expect("getent passwd ops; cat /home/ops/work; awk -F: '$2 == \"\"' /etc/shadow", "mine")
}
