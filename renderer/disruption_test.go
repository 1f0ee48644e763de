package renderer_test

import (
	"strings"
	"testing"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func configuration(policy string) string {
	return "apiVersion: operator.openshift.io/v1\nkind: MachineConfiguration\nmetadata: {name: cluster}\n" +
		"spec: {logLevel: Normal, nodeDisruptionPolicy: {" + policy + "}}\nstatus: {observedGeneration: 1}\n"
}

func TestDisruptionRules(t *testing.T) {
	type rule = lockstepv1.DisruptionRule
	objects, diagnostics := renderer.Read(input(configuration(`
  files: [{path: /etc/z/, actions: [{type: None}]}, {path: /etc/a, actions: [{type: DaemonReload}, {type: Restart, restart: {serviceName: chronyd}}]}],
  units: [{name: app.socket, actions: [{type: Drain}, {type: Reload, reload: {serviceName: app@1.service}}]}],
  sshkey: {actions: [{type: Reboot}]}`)), renderer.Options{ForApply: true})
	equal(t, diagnostics.String(), "")
	equal(t, objects.Disruption, &lockstepv1.DisruptionPolicy{
		Files: []*rule{{Match: "/etc/a", Actions: []*lockstepv1.Action{
			{Type: lockstepv1.ActionType_ACTION_TYPE_DAEMON_RELOAD}, {Type: lockstepv1.ActionType_ACTION_TYPE_RESTART, Unit: "chronyd.service"},
		}}, {Match: "/etc/z"}},
		Units: []*rule{{Match: "app.socket", Actions: []*lockstepv1.Action{
			{Type: lockstepv1.ActionType_ACTION_TYPE_DRAIN}, {Type: lockstepv1.ActionType_ACTION_TYPE_RELOAD, Unit: "app@1.service"},
		}}},
		SshKeys: &rule{Actions: []*lockstepv1.Action{{Type: lockstepv1.ActionType_ACTION_TYPE_REBOOT}}},
	})
}

func TestTheOperatorsOwnSettingsAreSkipped(t *testing.T) {
	const own = "bootImageSkewEnforcement: {mode: None}, irreconcilableValidationOverrides: {storage: [Disks]}"
	_, diagnostics := renderer.Read(input(strings.Replace(configuration(""), "logLevel: Normal", own, 1)), renderer.Options{})
	equal(t, diagnostics.String(), "")
}

func TestDisruptionMistakes(t *testing.T) {
	file := func(actions string) string { return configuration("files: [{path: /a, actions: [" + actions + "]}]") }
	for text, says := range map[string]string{
		file("{type: Restrat}"):                                          ":4: error: spec.nodeDisruptionPolicy.files[0].actions[0].type: \"Restrat\" is not a type of action",
		file("{type: Restart}"):                                          "files[0].actions[0].restart.serviceName",
		file("{type: Restart, reload: {serviceName: a}}"):                "actions[0].restart.serviceName",
		file("{type: Reload, reload: {serviceName: '--all'}}"):           "is not a unit's name",
		file("{type: Reload, reload: {serviceName: 'a; b'}}"):            "is not a unit's name",
		file("{type: None}, {type: Drain}"):                              "None cannot be combined",
		file(""):                                                         "a rule needs actions",
		file(strings.Repeat("{type: Drain},", 11)):                       "at most 10 actions",
		configuration("files: [{path: etc/a, actions: [{type: None}]}]"): "not an absolute path",
		configuration("units: [{name: a, actions: [{type: None}]}, {name: a.service, actions: [{type: None}]}]"): "already a rule for",
		strings.Replace(configuration(""), "cluster", "mine", 1):                                                 "write name: cluster",
		configuration("") + "---\n" + configuration(""):                                                          "is also defined at",
		pool("nodeSelector: {}, rollout: {drift: repair}"):                                                       "write Report or Repair",
	} {
		objects, diagnostics := renderer.Read(input(text), renderer.Options{})
		if contains(t, diagnostics.String(), says); objects != nil {
			t.Errorf("accepted:\n%s", text)
		}
	}
}
