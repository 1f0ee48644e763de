//go:build realhost

package realhost

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// TestTheTableFitsDebiansPrograms has each program's check pass a good file and refuse a bad one, and its action take effect.
func TestTheTableFitsDebiansPrograms(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 60s}"))
	c.sh("echo 'deb [trusted=yes] " + serve(t, bridgeAddress(t), image(t, debian+"/mirror")).URL + " ./' >/etc/apt/sources.list")
	boot := c.bootID()
	f.Roll(native("10-programs", "packages: [chrony, cron, haproxy, logrotate, nftables, rsyslog]", units("{name: nftables.service, enabled: true}")))

	files := map[string]struct{ good, bad string }{
		"/etc/chrony/conf.d/own.conf":            {"local stratum 7\n", "nonsense\n"},
		"/etc/rsyslog.d/own.conf":                {"local7.* /var/log/own.log\n", "action(type=\n"},
		"/etc/logrotate.d/own":                   {"/var/log/own.log {\nweekly\n}\n", "/var/log/own.log {\nrotate many\n}\n"},
		"/etc/nftables.conf":                     {"flush ruleset\ntable inet own {}\n", "table inet {\n"},
		"/etc/haproxy/haproxy.cfg":               {"listen own\n mode http\n bind :81\n http-request return status 204\n", "listen own\n bnid :81\n"},
		"/etc/ssh/sshd_config.d/own.conf":        {"MaxAuthTries 3\n", "MaxAuthTries many\n"},
		"/etc/apt/apt.conf.d/90own":              {"APT::Own \"1\";\n", "APT::Own \"1\"\n"},
		"/etc/apt/sources.list.d/own.list":       {"# none\n", "dbe http://mirror.invalid/ stable main\n"},
		"/usr/local/share/ca-certificates/a.crt": {c.sh("cat /etc/ssl/certs/ISRG_Root_X1.pem") + "\n", "no certificate\n"},
	}
	config := func(broken string) string {
		entries := []string{inline("/etc/cron.d/own", "@daily root true\n"), inline("/etc/udev/rules.d/90-own.rules", "# none\n")}
		for path, texts := range files {
			entries = append(entries, inline(path, map[bool]string{false: texts.good, true: texts.bad}[path == broken]))
		}
		return native("20-files", storage(entries...))
	}
	f.Roll(config(""))
	const state = `nft list tables; ss -Hltn 'sport = 81' | wc -l
		logger -p local7.info seen; sleep 1; tail -1 /var/log/own.log | grep -o seen`
	c.expect(state, "table inet own\n1\nseen")
	for _, path := range slices.Sorted(maps.Keys(files)) {
		rig.Contains(t, c.rollsBack(1, config(path)), "the check of "+path+" failed")
	}
	unbound := strings.Replace(config(""), "bind :81", "bind 192.0.2.1:81", 1)
	rig.Contains(t, c.rollsBack(1, unbound), "reloading haproxy.service")
	c.expect(state, "table inet own\n1\nseen")
	drop(f, "20-files")
	drop(f, "10-programs")
	c.expect("dpkg --audit; pgrep 'chronyd|haproxy|rsyslogd|cron'; systemctl is-system-running", "running")
	rig.Equal(t, "the boot", c.bootID(), boot)
}
