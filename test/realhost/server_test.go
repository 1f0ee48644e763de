//go:build realhost

package realhost

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// page returns what a container serves on port 80, or "".
func (c *container) page() string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: rig.Patience}
	resp, err := client.Get("http://" + c.address)
	if err != nil {
		return ""
	}
	defer func() { _ = resp.Body.Close() }()
	body, _ := io.ReadAll(resp.Body) // A page that is cut short shows in the comparison.
	return string(body)
}

// stopsAtOne checks that one of two nodes rolls a document back and that the other never takes it, and returns why it failed.
func stopsAtOne(two []*container, document string) string {
	f, t := two[0].Fleet, two[0].t
	t.Helper()
	f.Apply(document)
	target := f.Pool("worker").GetTarget()
	var first int
	rig.Eventually(t, "a node has a slot", func() bool {
		first = slices.IndexFunc(two, func(c *container) bool { return strings.Contains(c.Phases(target), "Granted") })
		return first >= 0
	})
	why := two[first].rollsBack(1, document)
	rig.Steadily(t, "the other node waits", func() bool { return !strings.Contains(two[1-first].Phases(target), "Granted") })
	return why
}

func TestDebiansNginxFromInstallToRemoval(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 2)
	source := "deb [trusted=yes] " + serve(t, bridgeAddress(t), image(t, debian+"/mirror")).URL + " ./\n"
	site := func(body string) string {
		return native("30-web", "packages: [nginx]", storage(
			inline("/etc/apt/sources.list.d/web.list", source),
			inline("/etc/nginx/conf.d/app.conf", "server { listen 80; location / { "+body+" } }\n"),
			"{path: /etc/nginx/sites-enabled/default, absent: true}"))
	}
	boots := all[0].bootID() + all[1].bootID()
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		for backoff.Sleep(t.Context(), 5*time.Millisecond) {
			if page := all[0].page(); strings.Contains(page, "Welcome") {
				t.Error("the default site was served")
				return
			}
		}
	})
	const master = "systemctl show -P MainPID nginx"

	t.Log("one apply installs, configures and starts it")
	f.Roll(site("return 200 one;"))
	for _, c := range all {
		rig.Equal(t, "the page", c.page(), "one")
		rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), rebootless)
		c.expect("journalctl -o cat -u nginx | grep -c '^Started'; ls /etc/systemd/system.control /usr/sbin/policy-rc.d", "1")
	}
	rig.Contains(t, f.OK("get", "packages", "nginx"), "n1", "n2")

	t.Log("a change reloads it")
	pids := all[0].sh(master) + all[1].sh(master)
	f.Roll(site("return 200 two;"))
	rig.Equal(t, "the pages", all[0].page()+all[1].page(), "twotwo")

	t.Log("a broken config is caught by its check on one node, which goes on serving")
	rig.Contains(t, stopsAtOne(all, site("retrun 200 three;")), "the check of /etc/nginx/conf.d/app.conf failed", "retrun")
	f.Roll(site("return 200 two;"))

	t.Log("so is one that passes its check, and that a reload cannot take, though a worker crashes and is replaced")
	moved := strings.Replace(site("return 200 four;"), "listen 80", "listen 127.0.0.1:80", 1)
	for _, c := range all {
		c.sh(`systemd-run -u crash sh -c 'until grep -q "still could not bind" /var/log/nginx/error.log; do sleep 0.1; done; pkill -KILL -of "^nginx: worker"'`)
	}
	rig.Contains(t, stopsAtOne(all, moved), "no new workers of nginx took over")
	const crashes = "systemctl stop crash; cat /var/log/nginx/error.log"
	rig.Contains(t, all[0].sh(crashes)+all[1].sh(crashes), "exited on signal 9")
	rig.Equal(t, "the pages", all[0].page()+all[1].page(), "twotwo")
	rig.Equal(t, "the master processes", all[0].sh(master)+all[1].sh(master), pids)
	f.Roll(site("return 200 two;"))

	t.Log("after an upgrade, a request that keeps the old master alive fails no reload")
	request, err := net.Dial("tcp", all[0].address+":80")
	rig.Must(t, err)
	_, err = io.WriteString(request, "GET / HTTP/1.1\r\n")
	rig.Must(t, err)
	all[0].sh("invoke-rc.d nginx upgrade")
	f.Roll(site("return 200 five;"))
	rig.Equal(t, "the pages", all[0].page()+all[1].page(), "fivefive")
	all[0].expect("pgrep -cf '^nginx: master'", "2")
	rig.Must(t, request.Close())
	f.Roll(site("return 200 two;"))

	t.Log("a package that someone removes is drift")
	all[1].sh("dpkg --remove --force-depends nginx")
	all[1].AwaitDrift("package nginx")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 20s, drift: Repair}"))
	all[1].AwaitDrift()
	f.Settle()
	rig.Equal(t, "the page", all[1].page(), "two")

	t.Log("deleting the config removes it")
	drop(f, "30-web")
	for _, c := range all {
		rig.Equal(t, "the page", c.page(), "")
		c.expect("dpkg --audit; pgrep nginx; ls /usr/sbin/nginx /usr/share/nginx /etc/nginx/conf.d /etc/apt/sources.list.d | grep -v :; systemctl is-system-running", "running")
	}
	rig.Equal(t, "the boots", all[0].bootID()+all[1].bootID(), boots)
}

func TestABaselineComesAndGoesWithNoReboot(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 2)
	c, dir := all[0], t.TempDir()
	key := func(name string) string {
		run(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", filepath.Join(dir, name))
		return strings.TrimSpace(rig.Read(filepath.Join(dir, name+".pub")))
	}
	ssh := func(key, user, command string) string {
		out, _ := exec.Command("ssh", append(sshOptions(filepath.Join(dir, key)), user+"@"+c.address, command)...).Output()
		return strings.TrimSpace(string(out))
	}
	run(t, "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=own CA", "-keyout", dir+"/ca.key", "-out", dir+"/ca.crt")
	c.put("/tmp/ca.crt", rig.Read(dir+"/ca.crt"))
	c.sh(fmt.Sprintf("install -d -m 700 /root/.ssh; echo %q >/root/.ssh/authorized_keys; echo 60 >/proc/sys/net/ipv4/tcp_fin_timeout", key("stray")))
	users := fmt.Sprintf("passwd: {users: [{name: ann, ssh_authorized_keys: [%q]}, {name: root, ssh_authorized_keys: [%q], ssh_keys_exclusive: true}]}",
		key("ann"), key("root"))
	baseline := func(sudoers string) string {
		return native("10-baseline", users, storage(
			inline("/etc/sudoers.d/ann", sudoers),
			inline("/etc/ssh/sshd_config.d/10-own.conf", "SetEnv FLEET=ours\n"),
			inline("/etc/systemd/journald.conf.d/size.conf", "[Journal]\nSystemMaxUse=77M\n"),
			inline("/usr/local/share/ca-certificates/own.crt", rig.Read(dir+"/ca.crt")),
			inline("/etc/sysctl.d/50-own.conf", "net.ipv4.tcp_fin_timeout = 33\n"),
			inline("/etc/tmpfiles.d/own.conf", "d /run/own 0750 ann ann\n"),
			inline("/etc/motd", "ours\n"),
		), units(
			unit("tick.service", "[Service]\nType=oneshot\nExecStart=touch /run/ticked\n"),
			unit("tick.timer", "[Timer]\nOnActiveSec=1\nAccuracySec=1\n[Install]\nWantedBy=timers.target\n", "enabled: true"),
		))
	}
	const state = `getent passwd ann | cut -d: -f1; openssl verify /tmp/ca.crt 2>/dev/null | grep OK; systemctl is-active tick.timer
		cat /proc/sys/net/ipv4/tcp_fin_timeout; journalctl -o cat -u systemd-journald | grep '^System Journal' | tail -1 | grep -o 'max 77'`
	const files = "cat /etc/motd /etc/sudoers.d/* /root/.ssh/authorized_keys /etc/ssl/certs/ca-certificates.crt | sha256sum; ls /etc/ssl/certs | sha256sum"
	boots, before := c.bootID()+all[1].bootID(), c.sh(files)

	f.Roll(baseline("ann ALL=(ALL) NOPASSWD: ALL\n"))
	c.expect(state, "ann\n/tmp/ca.crt: OK\nactive\n33\nmax 77")
	rig.Equal(t, "over SSH", ssh("ann", "ann", "echo $FLEET; sudo id -un; stat -c %U /run/own"), "ours\nroot\nann")
	rig.Equal(t, "root's keys", ssh("root", "root", "echo own")+ssh("stray", "root", "echo stray"), "own")
	rig.Eventually(t, "the timer has fired", func() bool { return c.sh("ls /run/ticked; true") != "" })

	t.Log("a typo in sudoers stops at one node, whatever the format")
	const typo = "ann ALL=(ALL NOPASSWD: ALL\n"
	for _, document := range []string{rig.Config("typo", rig.Files("/etc/sudoers.d/typo", typo)), baseline(typo)} {
		rig.Contains(t, stopsAtOne(all, document), "the check of /etc/sudoers.d/", "syntax error")
		rig.Equal(t, "sudo", ssh("ann", "ann", "sudo id -un"), "root")
		f.Run("delete", "config", "typo")
	}

	drop(f, "10-baseline")
	c.expect(state, "inactive\n60")
	c.expect(files, before)
	rig.Equal(t, "root's keys", ssh("root", "root", "echo own")+ssh("stray", "root", "echo stray$FLEET"), "stray")
	rig.Equal(t, "the boots", c.bootID()+all[1].bootID(), boots)
}
