//go:build realhost

package realhost

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestAStackThatIsRemovedOrRolledBackDoesNotRunOn(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.put("/etc/lockstep/hooks/health.d/veto", "#!/bin/sh\n[ ! -e /run/veto ] || [ ! -e /etc/systemd/system/app.target ]\n")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"),
		policy("units: [{name: app.target, "+restart("app.target")+"}, {name: member.service, "+restart("app.target")+"}]"))
	stack := func(seconds string) string {
		return rig.Config("stack", rig.Ignition(units(unit("app.target", "[Unit]\nWants=member.service\n"),
			unit("member.service", "[Unit]\nPartOf=app.target\n[Service]\nExecStart=/bin/sleep "+seconds+"\n"))))
	}
	const state = "systemctl is-active app.target member | sort -u"

	f.Roll(stack("1000"))
	c.expect(state, "active")
	drop(f, "stack")
	c.expect(state, "inactive")

	c.sh("touch /run/veto")
	c.rollsBack(1, stack("2000"))
	c.expect(state, "inactive")
}

func TestRivalUnits(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c, sleeper := all[0], service("ExecStart=/bin/sleep infinity")
	c.define("old@.service", sleeper)
	c.define("loser.service", "[Unit]\nConflicts=old@a.service\n"+service("ExecStartPre=/bin/sh -c 'echo >>/run/tries; false'", "ExecStart=/bin/sleep infinity"))
	c.sh("systemctl daemon-reload; ! systemctl start loser; systemctl start old@a")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"),
		policy("files: [{path: /etc/loser.conf, "+restart("loser.service")+"}], units: [{name: new@.service, "+restart("new@a.service")+"}]"))
	rival := func(more string) string {
		return rig.Config("bad", rig.Ignition(units(unit("new@.service", "[Unit]\nConflicts=old@%i.service\n"+more+"[Service]\nExecStart=/bin/false\n"))))
	}

	t.Log("a restart that systemd refuses pushes nothing out")
	const invocation = "systemctl show -P InvocationID old@a"
	before := c.sh(invocation)
	rig.Contains(t, c.rollsBack(1, rival("Requires=typo.service\n")), "typo.service")
	c.expect(invocation, before)

	t.Log("an instance comes back that another template's has pushed out")
	rig.Contains(t, c.rollsBack(1, rival("")), "new@a.service has failed")
	c.expect("systemctl is-active old@a", "active")

	t.Log("a rollback does not try a unit again that had failed and given way")
	c.breaks("loser", "restarting loser.service", "old@a")
	c.expect("wc -l </run/tries", "2")
}

func TestUnitsThatATimerOrAConnectionStarted(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.define("app.target", "[Unit]\n")
	c.define("late.service", "[Unit]\nPartOf=app.target\n"+service("ExecStart=/bin/sleep infinity"))
	c.define("late.timer", "[Timer]\nOnActiveSec=1d\n")
	c.define("back.service", service("ExecStartPre=/bin/sh -c '"+picky("back")+"'", "ExecStart=/bin/sleep infinity"))
	c.define("echo.socket", "[Socket]\nListenStream=127.0.0.1:7007\nAccept=yes\n")
	c.define("echo@.service", "[Unit]\nRequires=back.service\nAfter=back.service\n[Service]\nExecStart=/bin/cat\nStandardInput=socket\n")
	c.sh("systemctl daemon-reload; systemctl start late.timer late back echo.socket; systemd-run bash -c 'exec sleep infinity 3<>/dev/tcp/127.0.0.1/7007'")
	rig.Eventually(t, "the connection is served", func() bool { return c.sh("systemctl is-active 'echo@*' || true") == "active" })
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"), policy("files: [{path: /etc/back.conf, actions: ["+
		"{type: Restart, restart: {serviceName: app.target}}, {type: Restart, restart: {serviceName: back.service}}]}]"))

	c.breaks("back", "restarting back.service", "late back echo.socket")
	c.expect("journalctl -u lockstep-node | grep -c ROLLBACK_FAILING || true", "0")
}

func TestAServiceMustOutliveTheReloadThatTakesItsOverrideAway(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.put("/usr/lib/systemd/system/deaf.service", service("ExecStart=/bin/sleep infinity", "ExecReload=/bin/kill -HUP $MAINPID"))
	c.sh("systemctl daemon-reload; systemctl start deaf")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"), policy("units: [{name: deaf.service, actions: [{type: Reload, reload: {serviceName: deaf.service}}]}]"))
	f.Roll(rig.Config("own", rig.Ignition(units(unit("deaf.service", service("ExecStart=/bin/sleep infinity", "ExecReload=/bin/true"))))))
	rig.Contains(t, c.rollsBack(1, rig.Config("own", rig.Ignition(units("{name: deaf.service}")))), "deaf.service has stopped")
	c.expect("systemctl is-active deaf", "active")
}
