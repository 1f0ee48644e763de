//go:build realhost

package realhost

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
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

// reload is a rule for a service's file.
func reload(name string) string {
	return "{path: /etc/" + name + ".conf, actions: [{type: Reload, reload: {serviceName: " + name + ".service}}]}"
}

func (c *container) define(name, text string) { c.put("/etc/systemd/system/"+name, text) }

// breaks applies a bad file, and checks why it is rolled back, and that units are active again.
func (c *container) breaks(name, why, units string) {
	c.t.Helper()
	rig.Contains(c.t, c.rollsBack(1, rig.Config("bad", rig.Files("/etc/"+name+".conf", "bad"))), why)
	c.expect("for unit in "+units+"; do systemctl -q is-active $unit || echo $unit is down; done", "")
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
	c.define("user.service", "[Unit]\nRequires=deaf.service sick.service\n"+sleeper)
	c.sh("systemctl daemon-reload; systemctl start db web user")
	const user = "systemctl show -P InvocationID user"
	invocation := c.sh(user)
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"),
		policy("files: [{path: /etc/db.conf, "+restart("db.service")+"}, "+reload("deaf")+", "+reload("sick")+"]"))

	c.breaks("db", "db@main.service ran before the update, and has failed", "db@main web")
	c.breaks("deaf", "deaf.service has stopped", "deaf")

	t.Log("a config can mend a failed service whose rule is a reload")
	drop(f, "bad")
	c.expect("systemctl is-active sick", "failed")
	f.Roll(rig.Config("mend", rig.Files("/etc/sick.conf", "")))
	c.expect("systemctl is-active sick", "active")
	c.expect(user, invocation)

	t.Log("a unit that will not start again does not have the rollback repeat its restarts")
	c.put("/etc/systemd/system/web.service.d/a.conf", "[Service]\nExecStartPre=/bin/false\n")
	c.put("/etc/systemd/system/db.service.d/a.conf", "[Service]\nExecStartPre=/bin/sh -c 'echo >>/run/starts'\n")
	c.sh("systemctl daemon-reload")
	f.Apply(rig.Config("bad", rig.Files("/etc/db.conf", "sound")))
	rig.Eventually(t, "the rollback says which unit is down", func() bool {
		n := c.Status()
		return n.GetProblem() == pb.Problem_PROBLEM_ROLLBACK_FAILING && strings.Contains(n.GetMessage(), "web.service ran before the update, and has failed")
	})
	c.sh("rm /etc/systemd/system/web.service.d/a.conf; systemctl daemon-reload")
	c.Await(phase.RolledBack)
	c.expect("wc -l </run/starts; systemctl is-active web", "2\nactive")
}

func TestWhatAReloadSpreadsTo(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, sleeper := all[0], service("ExecStart=/bin/sleep infinity")
	deaf := service("ExecStart=/bin/sleep infinity", "ExecReload=/bin/kill -HUP $MAINPID")
	c.define("deaf.service", deaf)
	c.define("bound.service", "[Unit]\nBindsTo=deaf.service\nAfter=deaf.service\n"+sleeper)
	c.define("hub.service", service("ExecStart=/bin/sleep infinity", "ExecReload=/bin/true"))
	c.define("spoke.service", "[Unit]\nReloadPropagatedFrom=hub.service\n"+deaf)
	c.define("loop.service", service("ExecStart=/bin/sh -c '[ -e /etc/loop.conf ] && exec sleep infinity'", "ExecReload=/bin/true", "Restart=always", "RestartSec=3"))
	c.sh("systemctl daemon-reload; systemctl start bound hub spoke loop")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"), policy("files: ["+reload("deaf")+", "+reload("loop")+"], "+
		"units: [{name: hub.service, actions: [{type: Reload, reload: {serviceName: hub.service}}]}]"))

	t.Log("a unit that is bound to one which its reload kills")
	c.breaks("deaf", "deaf.service has stopped", "deaf bound")

	t.Log("one that dies of another's reload, which comes with a new drop-in")
	why := c.rollsBack(1, rig.Config("bad", rig.Ignition(units(`{name: hub.service, dropins: [{name: a.conf, contents: "[Service]\nNice=5\n"}]}`))))
	rig.Contains(t, why, "spoke.service ran before the update, and has stopped")
	c.expect("systemctl is-active spoke", "active")

	t.Log("a config can mend one that waits to be restarted")
	drop(f, "bad")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 60s}"))
	f.Roll(rig.Config("mend", rig.Files("/etc/loop.conf", "")))
	c.expect("systemctl is-active loop", "active")
}

func TestARollbackLeavesRunningWhatRanAndNoMore(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, sleeper := all[0], service("ExecStart=/bin/sleep infinity")
	c.define("first.service", service("ExecStartPre=/bin/sh -c '"+picky("first")+"'", "ExecStart=/bin/sleep infinity"))
	c.define("job.service", service("Type=oneshot", "ExecStart=/bin/sh -c 'cat /etc/first.conf >/run/job'"))
	c.define("drained.service", sleeper)
	c.define("early.service", sleeper)
	c.define("late.service", sleeper)
	c.define("rival.service", sleeper)
	c.define("tied.service", "[Unit]\nStopPropagatedFrom=rival.service\n"+sleeper)
	c.put("/etc/first.conf", "sound")
	c.put("/etc/lockstep/hooks/drain.d/stop", "#!/bin/sh\nexec systemctl stop drained\n")
	c.sh("systemctl daemon-reload; systemctl start first drained rival tied")
	actions := "{type: Drain}"
	for _, name := range []string{"drained", "job", "early", "first", "late"} {
		actions += ", {type: Restart, restart: {serviceName: " + name + ".service}}"
	}
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"),
		policy("files: [{path: /etc/first.conf, actions: ["+actions+"]}], units: [{name: new.service, "+restart("new.service")+"}]"))

	t.Log("stopped units stay so, whether the update got to them or not, and a job runs again on the old file")
	c.breaks("first", "restarting first.service", "first drained")
	c.expect("systemctl is-active early late; cat /run/job", "inactive\ninactive\nsound")

	t.Log("a unit comes back that a new one has pushed out")
	why := c.rollsBack(1, rig.Config("bad", rig.Ignition(units(unit("new.service", "[Unit]\nConflicts=rival.service\n"+service("ExecStart=/bin/false"))))))
	rig.Contains(t, why, "new.service has failed")
	c.expect("systemctl is-active new rival tied", "inactive\nactive\nactive")
}

func TestARollbackBringsBackWhatACrashLoopTookDown(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	looping := service("ExecStart=/bin/sh -c '"+picky("api")+"exec sleep infinity'", "Restart=on-failure")
	c.define("idle.socket", "[Socket]\nListenStream=/run/idle.sock\n")
	c.define("busy.socket", "[Socket]\nListenStream=/run/busy.sock\n")
	c.define("watch.path", "[Path]\nPathChanged=/run/watched\n")
	var actions []string
	for _, name := range []string{"idle.service", "busy.service", "watch.service"} {
		c.define(name, looping)
		actions = append(actions, "{type: Restart, restart: {serviceName: "+name+"}}")
	}
	c.define("slow.service", service("ExecStart=/bin/sleep infinity", "Restart=always", "RestartSec=14",
		"ExecReload=/bin/sh -c '! grep -qs bad /etc/slow.conf || (sleep 1; kill -KILL $MAINPID) &'"))
	c.sh("systemctl daemon-reload; systemctl start idle.socket busy.socket watch.path; systemctl start busy slow")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"),
		policy("files: [{path: /etc/api.conf, actions: ["+strings.Join(actions, ", ")+"]}, "+reload("slow")+"]"))

	t.Log("sockets and paths, which fail with their services")
	c.breaks("api", "has failed", "idle.socket busy.socket busy watch.path")
	c.expect("systemctl is-active idle watch", "inactive\ninactive")

	t.Log("a service that waits to be restarted")
	c.breaks("slow", "slow.service keeps failing", "slow")
}

func TestARollbackRepeatsARestartThatSpreadsFromAStoppedUnit(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.define("hub.service", service("ExecStart=/bin/true"))
	c.define("app.service", "[Unit]\nPartOf=hub.service\n"+service("ExecStartPre=/bin/cp /etc/app.conf /run/loaded", "ExecStart=/bin/sleep infinity"))
	c.put("/etc/app.conf", "sound")
	c.put("/etc/lockstep/hooks/health.d/loaded", "#!/bin/sh\n! grep -q bad /run/loaded\n")
	c.sh("systemctl daemon-reload; systemctl start app")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"), policy("files: [{path: /etc/app.conf, "+restart("hub.service")+"}]"))
	c.breaks("app", "health.d/loaded", "app")
	rig.Eventually(t, "the service has read the old file", func() bool { return c.sh("cat /run/loaded") == "sound" })
}

func TestAStoppedUnitExcusesNoBrokenOne(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, sleeper := all[0], service("ExecStart=/bin/sleep infinity")
	c.define("old.service", sleeper)
	c.define("app.service", "[Unit]\nRequires=old.service\n"+sleeper)
	c.define("worker.service", "[Unit]\nPartOf=app.service\n"+service("ExecStart=/bin/sh -c 'grep -q old /etc/systemd/system/app.service && exec sleep infinity'"))
	c.sh("systemctl daemon-reload; systemctl enable old; systemctl start app worker")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"),
		policy("units: [{name: app.service, "+restart("app.service")+"}, "+
			"{name: old.service, actions: [{type: Restart, restart: {serviceName: old.service}}, {type: Restart, restart: {serviceName: app.service}}]}]"))

	t.Log("one that no longer depends on it")
	why := c.rollsBack(1, rig.Config("bad", rig.Ignition(units("{name: old.service, enabled: false}", unit("app.service", sleeper)))))
	rig.Contains(t, why, "worker.service ran before the update, and has failed")
	c.expect("systemctl is-active old app worker | sort -u", "active")

	t.Log("nor itself, if a later restart pulls it in")
	why = c.rollsBack(1, rig.Config("bad", rig.Ignition(units(unit("old.service", service("ExecStart=/bin/false"), "enabled: false")))))
	rig.Contains(t, why, "old.service has failed")
	c.expect("systemctl is-active old app worker | sort -u", "active")
}

func TestUnitsThatStopForAGoodReasonFailNoUpdate(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.define("app.service", service("ExecStart=/bin/sleep infinity"))
	grumpy := service(`ExecStart=/bin/sh -c 'trap "exit 143" TERM; sleep infinity & wait'`, "ExecReload=/bin/true")
	c.define("part.service", "[Unit]\nPartOf=app.service\nAfter=app.service\n"+grumpy)
	c.define("named.service", "[Unit]\nRequires=app.service\nAfter=app.service\n"+grumpy)
	c.define("rival.service", grumpy)
	c.define("stubborn.service", "[Unit]\nPartOf=app.service\nRefuseManualStop=yes\n"+grumpy)
	c.define("manual.service", service("ExecStart=/bin/sleep infinity", "ExecReload=/bin/touch /var/reloaded"))
	c.sh("systemctl daemon-reload; systemctl enable --now app; systemctl start part named stubborn rival manual")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 60s}"), policy("files: ["+reload("manual")+"], units: ["+
		"{name: app.service, actions: [{type: Restart, restart: {serviceName: app.service}}, {type: Reload, reload: {serviceName: named.service}}]}, "+
		"{name: new.service, "+restart("new.service")+"}]"))

	t.Log("those that go with a disabled unit, even if they exit with an error")
	f.Roll(rig.Config("off", rig.Ignition(units("{name: app.service, enabled: false}"))))
	c.expect("systemctl is-active app part named stubborn | sort -u", "inactive")

	t.Log("one that a new unit pushes out")
	f.Roll(rig.Config("new", rig.Ignition(units(unit("new.service", "[Unit]\nConflicts=rival.service\n"+service("ExecStart=/bin/sleep infinity"), "enabled: false")))))
	c.expect("systemctl is-active new rival", "active\ninactive")

	t.Log("one that was reloaded, and that an unplanned reboot does not start")
	c.put("/etc/lockstep/hooks/health.d/wait", "#!/bin/sh\n[ ! -e /var/reloaded ] || [ $(cat /proc/sys/kernel/random/boot_id) != "+c.bootID()+" ]\n")
	f.Apply(rig.Config("manual", rig.Files("/etc/manual.conf", "")))
	c.AwaitMessage("not healthy yet")
	c.reboot()
	f.Settle()
	c.expect("systemctl is-active manual; ls /etc/manual.conf", "inactive\n/etc/manual.conf")
}

func TestWhatARebootTakesDownIsNoticed(t *testing.T) {
	t.Parallel()
	_, all := containers(t, 1)
	c := all[0]
	c.define("late.service", "[Unit]\nAfter=multi-user.target\n"+service("ExecStart=/bin/sh -c 'sleep 1; "+picky("late")+"exec sleep infinity'"))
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
