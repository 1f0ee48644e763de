//go:build realhost

package realhost

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// stageScript waits, the first time that it is run for a stage, until the test lets it go on. It does so only while it is armed.
const stageScript = `#!/bin/sh
[ -e /var/tmp/armed ] && mkdir "/var/tmp/seen/$1" 2>/dev/null || exit 0
echo "$1" >/run/at
while [ -e /run/at ]; do sleep 0.05; done
echo "$1" >>/var/tmp/finished
`

// TestPackagesEndWholeWhereverTheyAreInterrupted interrupts an upgrade in each of its scripts, in its check and in its action. It
// then does the same to the rollback of another.
func TestPackagesEndWholeWhereverTheyAreInterrupted(t *testing.T) {
	interruptions := map[string]func(c *container, stage string){
		"the daemon is stopped": func(c *container, stage string) {
			c.sh("systemctl stop lockstep-node; rm /run/at")
			if strings.Contains(stage, "-") { // The package manager goes on without it.
				rig.Eventually(c.t, stage+" finishes", func() bool { return strings.Contains(c.sh("cat /var/tmp/finished; true"), stage) })
			}
			c.sh("systemctl start lockstep-node")
		},
		"the container is killed": func(c *container, _ string) {
			c.kill()
			c.boot()
		},
	}
	t.Parallel()
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			eachManager(t, func(t *testing.T, m *mirror) {
				const stage = "/usr/local/bin/stage"
				m.add(scripted("1.0-1", stage), scripted("2.0-1", stage), scripted("3.0-1", stage))
				f, all := m.fleet("rollout: {healthTimeout: 60s}", "")
				c := all[0]
				c.put(stage, stageScript)
				config := func(version, action string) string {
					rule := "check: [stage, check], on_change: [{run: [stage, action]}, {run: [" + action + "]}]"
					return native("app", "packages: [{name: app, version: "+version+"}]", storage(inline("/etc/app/own.conf", version+"\n", rule)),
						units("{name: app.service, enabled: true}"))
				}
				interruptUntil := func(end string) {
					var stages []string
					rig.Eventually(t, "the attempt ends", func() bool {
						if at := c.sh("cat /run/at; true"); at != "" {
							stages = append(stages, at)
							interrupt(c, at)
						}
						return strings.HasSuffix(c.Phases(f.Pool("worker").GetTarget()), end)
					})
					if t.Log("interrupted in", stages); len(stages) < 4 {
						t.Error("that is too few")
					}
					c.expect(m.versions("app")+"; cat /run/app /etc/app/*; ls /usr/sbin/policy-rc.d", "2.0-1\n2.0-1\nas in 2.0-1\nas in 2.0-1\n2.0-1")
				}
				f.Roll(config("1.0-1", "sync"))

				c.sh("mkdir /var/tmp/seen; touch /var/tmp/armed")
				f.Apply(config("2.0-1", "sync"))
				interruptUntil(phase.Name(phase.Done))

				c.sh("rm -r /var/tmp/seen/* /var/tmp/armed; : >/var/tmp/finished")
				f.Apply(config("3.0-1", `sh, -c, "grep -q 2.0 /etc/app/own.conf || { touch /var/tmp/armed; exit 1; }"`))
				interruptUntil(phase.Name(phase.RolledBack))
			})
		})
	}
}

func TestOnlyAForcedReleaseKillsThePackageManager(t *testing.T) {
	t.Parallel()
	withManager(t, managers[0], func(t *testing.T, m *mirror) {
		hanging := scripted("1.0-1", ":")
		hanging.Postinst = "touch /run/at; sleep infinity"
		m.add(hanging)
		// A rollback gives way once healthTimeout is up, and logind takes 3 s to count as steady after a reload of systemd.
		f, all := m.fleet("rollout: {healthTimeout: 10s}", "")
		c := all[0]
		f.Apply(native("app", "packages: [app]"))
		c.AwaitMessage("waiting for the package manager")
		f.OK("node", "release", "n1")
		c.Await(phase.Failed)
		rig.Steadily(t, "the script runs", func() bool { return c.sh("pgrep -xc sleep; true") == "1" })
		f.OK("rollout", "pause", "worker")
		f.OK("node", "release", "n1", "--force")
		rig.Eventually(t, "the package is gone", func() bool { return c.said(phase.RolledBack) != rig.Absent })
		c.expect(m.versions("app")+"; pgrep -x sleep; ls /usr/bin/app", "")
	})
}
