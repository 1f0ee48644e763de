package test

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func policy(rules string) string {
	return "apiVersion: operator.openshift.io/v1\nkind: MachineConfiguration\nmetadata: {name: cluster}\nspec: {nodeDisruptionPolicy: {" + rules + "}}\n"
}

func TestAPolicyTurnsARebootIntoARestart(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	boot := n.BootID()
	rules := policy(`files: [{path: /etc/chrony.conf, actions: [{type: Restart, restart: {serviceName: chronyd}}]},
    {path: /etc/containers/policy.json, actions: [{type: None}]}],
  units: [{name: app.service, actions: [{type: Drain}, {type: Reload, reload: {serviceName: app.service}}]}]`)
	rig.Contains(t, f.OK("apply", "-f", f.File(rules)), "cluster", "created")
	rig.Contains(t, f.OK("apply", "-f", f.File(rules)), "unchanged")

	f.Roll(rig.Config("chrony", rig.Files("/etc/chrony.conf", "one", "/etc/containers/policy.json", "{}")))
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), "Fetched Granted Staged Verified Done")
	f.Roll(rig.Config("app", rig.Ignition(`systemd: {units: [{name: app.service, dropins: [{name: a.conf, contents: "[Unit]\n"}]}]}`)))
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), "Fetched Granted Drained Staged Verified Done")
	rig.Equal(t, "actions", n.Read("/var/log/sandbox.log"), "check chronyd -p\nrestart chronyd.service\ndaemon-reload\nreload app.service\n")

	// A unit that has failed after its restart takes the change back, and is restarted on the old file.
	rig.Write(t, n.Root+"/run/failed-units", "chronyd.service\n", 0o644)
	rig.Write(t, n.Root+"/var/log/sandbox.log", "", 0o644)
	two := rig.Config("chrony", rig.Files("/etc/chrony.conf", "two", "/etc/containers/policy.json", "{}"))
	f.Run("apply", "--wait", "-f", f.File(two, rig.Pool("worker", "rollout: {healthTimeout: 2s}"))).Refused(t, "chronyd.service has failed")
	n.Await(phase.RolledBack)
	rig.Equal(t, "the file, the actions and the boot", []string{n.Read("/etc/chrony.conf"), n.Read("/var/log/sandbox.log"), n.BootID()},
		[]string{"one", "check chronyd -p\nrestart chronyd.service\nrestart chronyd.service\n", boot})

	rig.Contains(t, f.OK("apply", "-f", f.File(policy(""))), "deleted")
	f.Roll(rig.Config("chrony", rig.Files("/etc/chrony.conf", "three")))
	rig.Equal(t, "events with no rules", n.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
}
