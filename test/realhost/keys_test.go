//go:build realhost

package realhost

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestARevokedKeyLogsInNowhere(t *testing.T) {
	f, dir, public := firstBootFleet(t), t.TempDir(), map[string]string{}
	for _, name := range []string{"leaver", "stayer"} {
		run(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", filepath.Join(dir, name))
		public[name] = strings.TrimSpace(rig.Read(filepath.Join(dir, name+".pub")))
	}
	blob := strings.Fields(public["leaver"])[1]
	logsIn := func(c *container, key, user string) bool {
		return exec.Command("ssh", append(sshOptions(filepath.Join(dir, key)), user+"@"+c.address, "true")...).Run() == nil
	}
	check := func(when string, leaver bool, machines ...*container) {
		t.Helper()
		for _, c := range machines {
			got := []bool{logsIn(c, "leaver", "ops"), logsIn(c, "leaver", "root"), logsIn(c, "stayer", "ops")}
			rig.Equal(t, when+", who logs in to "+c.Name, got, []bool{leaver, leaver, true})
		}
	}
	ops := func(role string, keys ...string) string {
		return rig.RoleConfig(role, "ops-"+role, rig.Ignition("passwd: {users: [{name: ops, sshAuthorizedKeys: ["+strings.Join(keys, ", ")+"]}]}"))
	}
	const extraKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA extra"
	f.Apply(ops("worker", public["leaver"], public["stayer"]), rig.Pool("halted", "rollout: {healthTimeout: 1s}"), rig.Pool("paused"),
		rig.Pool("busy", "rollout: {healthTimeout: 5m}"), rig.Pool("worker", "rollout: {offlineNodes: Ignore}"))
	var all []*container
	for _, name := range []string{"halted", "paused", "busy", "held", "off"} {
		c := newContainer(t, f, name)
		// sshd reads root's file only for clients of the tests' network.
		rig.Write(t, filepath.Join(c.dir, "up/etc/ssh/sshd_config.d/zz.conf"),
			"Match User root Address 10.99.0.0/24\n  AuthorizedKeysFile /etc/ssh/by-hand/%u\n", 0o644)
		rig.Write(t, filepath.Join(c.dir, "up/etc/ssh/by-hand/root"), "# mine\n"+`no-pty,environment="A=b c" ssh-ed25519 `+blob+" copy\n", 0o644)
		c.boot()
		c.install(f.Address)
		all = append(all, c)
	}
	halted, paused, busy, held, off := all[0], all[1], all[2], all[3], all[4]
	const extra = "grep -q extra ~ops/.ssh/authorized_keys || exit 0\n"
	halted.put("/etc/lockstep/hooks/health.d/10-bad", "#!/bin/sh\n"+extra+"exit 1\n")
	busy.put("/etc/lockstep/hooks/health.d/10-slow", "#!/bin/sh\n"+extra+"touch /run/checking; sleep 300\n")
	for _, c := range all[:3] {
		f.OK("node", "label", c.Name, "node-role.kubernetes.io/"+c.Name+"=")
		f.OK("rollout", "status", c.Name, "--wait")
	}
	f.OK("backup", f.Path("backup"))
	f.OK("rollout", "pause", "paused")
	f.OK("node", "hold", "held")
	f.Apply(ops("halted", extraKey), ops("busy", extraKey), ops("paused", extraKey))
	halted.Await(phase.RolledBack)
	rig.Equal(t, "the pool is halted", f.Pool("halted").GetHalted(), true)
	rig.Eventually(t, "busy is in mid-update", func() bool { _, err := busy.try("test -e /run/checking"); return err == nil })
	check("at first", true, all...)
	off.sh("sync")
	off.kill()

	const allElse = `find /etc /home /root -xdev -printf '%p %U:%G %m\n' | sort; cat /proc/sys/kernel/random/boot_id; ` +
		`find /etc /home /root -xdev -type f ! -name authorized_keys ! -path '*/by-hand/*' -exec md5sum {} + | sort; ` +
		`cat ~ops/.ssh/authorized_keys /etc/ssh/by-hand/root`
	on, before := []*container{halted, paused, busy, held}, map[string]string{}
	for _, c := range on {
		lines := strings.Split(c.sh(allElse), "\n")
		before[c.Name] = strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, blob) }), "\n")
	}
	events := f.OK("get", "events", "-o", "json")
	// goes returns once a machine has no line with the key. It must not take more than 2 s from a moment.
	goes := func(c *container, since time.Time) {
		t.Helper()
		rig.Eventually(t, "the key has gone from "+c.Name, func() bool {
			return !strings.Contains(rig.Read(c.dir+"/up/home/ops/.ssh/authorized_keys")+rig.Read(c.dir+"/up/etc/ssh/by-hand/root"), blob)
		})
		if t.Logf("%s: gone after %s", c.Name, time.Since(since)); time.Since(since) > 2*time.Second {
			t.Errorf("%s took more than 2 s", c.Name)
		}
	}
	began := time.Now()
	f.OK("key", "revoke", filepath.Join(dir, "leaver.pub"))
	for _, c := range on {
		goes(c, began)
	}
	check("after the revocation", false, on...)
	for _, c := range on {
		c.expect(allElse, before[c.Name])
	}
	rig.Equal(t, "the events", f.OK("get", "events", "-o", "json"), events)
	rig.Contains(t, f.OK("key", "list"), "4/5", "off ")

	t.Log("a copy that is added later goes, and a rollback and an undo bring none back")
	held.sh("echo 'restrict ssh-ed25519 " + blob + " again' >> ~ops/.ssh/authorized_keys")
	goes(held, time.Now())
	f.OK("node", "release", "busy")
	busy.Await(phase.RolledBack)
	check("after a rollback", false, busy)
	f.OK("rollout", "resume", "paused")
	f.OK("rollout", "status", "paused", "--wait")
	f.OK("rollout", "undo", "--wait")
	check("after an undo", false, halted, paused, busy)

	t.Log("the machine that was off learns of it from a server whose backup is older")
	f.Server.Kill()
	rig.Must(t, os.Rename(f.Path("data"), f.Path("lost")))
	f.Server.Args = append(f.Server.Args, "--restore", f.Path("backup"), "--seal-key", f.Path("lost/seal.key"))
	f.Server.Start()
	rig.Eventually(t, "the nodes have handed the revocation back", func() bool { return strings.Contains(f.Run("key", "list").Stdout, "4/5") })
	f.Connect()
	off.boot()
	rig.Eventually(t, "off is connected", func() bool { return off.Status().GetConnected() })
	goes(off, time.Now())
	rig.Contains(t, f.OK("key", "revoke", filepath.Join(dir, "leaver.pub"), "--wait"), "5/5")
	check("after a restore", false, all...)

	t.Log("a new machine never has it")
	f.OK("rollout", "resume", "worker")
	fresh := newContainer(t, f, "fresh")
	if log, err := fresh.provision(f.OK("token", "create", "--ignition")); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	rig.Equal(t, "what Ignition wrote", strings.TrimSpace(rig.Read(fresh.dir+"/up/home/ops/.ssh/authorized_keys.d/ignition")), public["stayer"])
	fresh.boot()
	fresh.Await(phase.Done)
	check("after a first boot", false, fresh)

	f.OK("key", "unrevoke", filepath.Join(dir, "leaver.pub"))
	rig.Eventually(t, "the key logs in again", func() bool { return logsIn(fresh, "leaver", "ops") && logsIn(off, "leaver", "root") })
}
