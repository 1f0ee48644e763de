package test

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
)

func policy(rules string) string {
	return "apiVersion: operator.openshift.io/v1\nkind: MachineConfiguration\nmetadata: {name: cluster}\nspec: {nodeDisruptionPolicy: {" + rules + "}}\n"
}

func TestAPolicyTurnsARebootIntoARestart(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	boot := n.bootID()
	rules := policy(`files: [{path: /etc/chrony.conf, actions: [{type: Restart, restart: {serviceName: chronyd}}]},
    {path: /etc/containers/policy.json, actions: [{type: None}]}],
  units: [{name: app.service, actions: [{type: Drain}, {type: Reload, reload: {serviceName: app.service}}]}]`)
	contains(t, f.ok("apply", "-f", f.file(rules)), "cluster", "created")
	contains(t, f.ok("apply", "-f", f.file(rules)), "unchanged")

	f.roll(config("chrony", files("/etc/chrony.conf", "one", "/etc/containers/policy.json", "{}")))
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), "Fetched Granted Staged Verified Done")
	f.roll(config("app", ignition(`systemd: {units: [{name: app.service, dropins: [{name: a.conf, contents: "[Unit]\n"}]}]}`)))
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), "Fetched Granted Drained Staged Verified Done")
	equal(t, "actions", n.read("/var/log/sandbox.log"), "restart chronyd.service\ndaemon-reload\nreload app.service\n")

	// A unit that has failed after its restart takes the change back, and is restarted on the old file.
	write(t, n.root+"/run/failed-units", "chronyd.service\n", 0o644)
	write(t, n.root+"/var/log/sandbox.log", "", 0o644)
	two := config("chrony", files("/etc/chrony.conf", "two", "/etc/containers/policy.json", "{}"))
	f.run("apply", "--wait", "-f", f.file(two, pool("worker", "rollout: {healthTimeout: 2s}"))).refused(t, "chronyd.service has failed")
	n.await(phase.RolledBack)
	equal(t, "the file, the actions and the boot", []string{n.read("/etc/chrony.conf"), n.read("/var/log/sandbox.log"), n.bootID()},
		[]string{"one", "restart chronyd.service\nrestart chronyd.service\n", boot})

	contains(t, f.ok("apply", "-f", f.file(policy(""))), "deleted")
	f.roll(config("chrony", files("/etc/chrony.conf", "three")))
	equal(t, "events with no rules", n.phases(f.pool("worker").GetTarget()), wholeUpdate)
}
