//go:build realhost

package realhost

import (
	"path/filepath"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// The driver's own tests need systemd as the first process.
func TestSystemdDriver(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "systemd.test")
	run(t, "env", "CGO_ENABLED=0", "go", "test", "-c", "-tags", "realhost", "-o", program, "../../client/node/internal/host/systemd")
	c := newContainer(t, rig.NewFleetAt(t, bridgeAddress(t)), "n1")
	c.boot()
	c.put("/tmp/systemd.test", rig.Read(program))
	rig.Contains(t, c.sh("LOCKSTEP_IN_CONTAINER=1 /tmp/systemd.test -test.v -test.timeout 5m -test.run Contained"), "--- PASS: TestContained")
}

// picky is a shell command that fails if a service's file says so.
func picky(name string) string { return "! grep -qs bad /etc/" + name + ".conf || exit 1; " }

func (c *container) define(name, text string) { c.put("/etc/systemd/system/"+name, text) }

// breaks applies a bad file, and checks why it is rolled back, and that units are active again.
func (c *container) breaks(name, why, units string) {
	c.t.Helper()
	rig.Contains(c.t, c.rollsBack(1, rig.Config("bad", rig.Files("/etc/"+name+".conf", "bad"))), why)
	c.expect("systemctl is-active "+units+" | sort -u", "active")
}

func TestWhatARestartOrReloadTakesDownIsNoticedAndBroughtBack(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, sleeper := all[0], service("ExecStart=/bin/sleep infinity")
	c.define("db.service", service("Type=oneshot", "RemainAfterExit=yes", "ExecStart=/bin/true"))
	c.define("db@.service", "[Unit]\nPartOf=db.service\n"+service("Type=forking", "ExecStart=/bin/sh -c '"+picky("db")+"sleep infinity &'"))
	c.define("web.service", "[Unit]\nRequires=db@main.service\nAfter=db@main.service\n"+sleeper)
	c.define("deaf.service", service("ExecStart=/bin/sleep infinity", "ExecReload=/bin/kill -HUP $MAINPID"))
	c.define("sick.service", service("ExecStart=/bin/sh -c '[ -e /etc/sick.conf ] && exec sleep infinity'", "ExecReload=/bin/true"))
	c.sh("systemctl daemon-reload; systemctl start db web deaf sick")
	reload := func(name string) string {
		return "{path: /etc/" + name + ".conf, actions: [{type: Reload, reload: {serviceName: " + name + ".service}}]}"
	}
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"),
		policy("files: [{path: /etc/db.conf, "+restart("db.service")+"}, "+reload("deaf")+", "+reload("sick")+"]"))

	c.breaks("db", "db@main.service ran before the update, and has failed", "db@main web")
	c.breaks("deaf", "deaf.service has stopped since its reload", "deaf")

	t.Log("a config can mend a failed service whose rule is a reload")
	drop(f, "bad")
	c.expect("systemctl is-active sick", "failed")
	f.Roll(rig.Config("mend", rig.Files("/etc/sick.conf", "")))
	c.expect("systemctl is-active sick", "active")
}

func TestWhatARebootTakesDownIsNoticed(t *testing.T) {
	t.Parallel()
	_, all := containers(t, 1)
	c := all[0]
	c.define("late.service", "[Unit]\nAfter=multi-user.target\n"+service("ExecStart=/bin/sh -c 'sleep 2; "+picky("late")+"exec sleep infinity'"))
	c.define("wall.service", service("Type=oneshot", "RemainAfterExit=yes", "ExecStart=/bin/sh -c '"+picky("wall")+"'"))
	c.put("/etc/fstab", "tmpfs /srv/my-data tmpfs nofail 0 0\n")
	c.put("/etc/lockstep/hooks/drain.d/stop", "#!/bin/sh\nexec systemctl stop late\n")
	c.sh("systemctl daemon-reload; systemctl enable --now late wall; systemctl start /srv/my-data")

	t.Log("a service that the drain stopped, and that dies just after the boot")
	c.breaks("late", "late.service ran before the update, and has failed", "late")
	c.breaks("wall", "wall.service ran before the update, and has failed", "wall")
	rig.Contains(t, c.rollsBack(1, rig.Config("bad", rig.Files("/etc/fstab", "tmpfs /srv/my-data tmpfs nofail,typo 0 0\n"))),
		`srv-my\x2ddata.mount ran before the update, and has failed`)
}
