package renderer_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func policy(rollout string) string { return pool(selectors + "rollout: {" + rollout + "}") }

func TestWholePolicy(t *testing.T) {
	objects := read(t, policy(`maxFailures: 5%, offlineNodes: Ignore, after: [staging, canary, staging], orderBy: example.com/order, bootFallback: Optional,
  steps: [{nodes: 3, soak: 1.5d}, {nodes: 2%, approve: true, soak: 0}, {nodes: 3}],
  topology: {label: zone, maxUnavailable: 1, oneAtATime: yes},
  windows: [{days: [sunday, SAT, Tues], start: 22:00, length: 1d4h, timeZone: Europe/Berlin},
    {days: Fri-Mon, start: "2:30:00", length: 1w, timeZone: UTC}, {start: "00:00", length: 90m}]`))
	equal(t, objects.Pools[0].GetRollout(), &lockstepv1.RolloutPolicy{
		MaxFailures: &lockstepv1.Amount{Value: 5, Percent: true}, OfflineNodes: lockstepv1.OfflinePolicy_OFFLINE_POLICY_IGNORE,
		After: []string{"canary", "staging"}, OrderBy: "example.com/order",
		BootFallback: lockstepv1.BootFallbackPolicy_BOOT_FALLBACK_POLICY_OPTIONAL,
		Steps: []*lockstepv1.Step{
			{Nodes: &lockstepv1.Amount{Value: 3}, Soak: durationpb.New(36 * time.Hour)},
			{Nodes: &lockstepv1.Amount{Value: 2, Percent: true}, Approve: true},
			{Nodes: &lockstepv1.Amount{Value: 3}},
		},
		Topology: &lockstepv1.Topology{Label: "zone", MaxUnavailable: &lockstepv1.Amount{Value: 1}, OneAtATime: true},
		Windows: []*lockstepv1.Window{
			{Days: []string{"Tue", "Sat", "Sun"}, Start: "22:00", Length: durationpb.New(28 * time.Hour), TimeZone: "Europe/Berlin"},
			{Days: []string{"Mon", "Fri", "Sat", "Sun"}, Start: "02:30", Length: durationpb.New(168 * time.Hour)},
			{Start: "00:00", Length: durationpb.New(90 * time.Minute)},
		},
	})
}

func TestDefaultsSpeltOutAreNoPolicy(t *testing.T) {
	objects := read(t, policy(`maxFailures: 0, offlineNodes: Count, bootFallback: Required, after: [], steps: [], topology: {}, orderBy: "", windows: null`))
	equal(t, objects.Pools[0].GetRollout(), nil)
}

func TestPoliciesThatMakeNoSense(t *testing.T) {
	window := func(rest string) string { return "windows: [{start: '22:00', " + rest + "}]" }
	for rollout, says := range map[string]string{
		"maxFailures: -1":        `maxFailures: "-1" is not an amount`,
		"maxFailures: [1]":       "maxFailures: a list does not fit",
		"offlineNodes: Skip":     `offlineNodes: "Skip" is not a policy`,
		"bootFallback: None":     `bootFallback: "None" is not a policy`,
		"after: [infra]":         "after[0]: pool infra would wait for itself",
		"after: [Staging]":       `after[0]: "Staging" is not the name`,
		"orderBy: 'a b'":         `orderBy: "a b" is not a label key`,
		"steps: [1]":             "steps[0]: this is not a step",
		"steps: [{soak: 1m}]":    "steps[0].nodes: the step does not say",
		"steps: [{nodes: 0%}]":   "steps[0].nodes: a step of 0 nodes",
		"steps: [{nodes: 101%}]": `steps[0].nodes: "101%" is not an amount`,
		"steps: [{nodes: 5}, {nodes: 50%}, {nodes: 2}]":    "steps[2].nodes: this is fewer",
		"steps: [{nodes: 1, soak: -1m}]":                   "steps[0].soak: this is not a positive duration",
		"steps: [{nodes: 1, soak: 99999999w}]":             "steps[0].soak: this is not a positive duration",
		"steps: [{nodes: 1, approval: true}]":              `steps[0].approval: unknown key in a step; did you mean "approve"`,
		"steps: [{nodes: 1, approve: maybe}]":              "steps[0].approve: this value does not fit",
		"topology: {oneAtATime: true}":                     "topology.label: the topology has no label",
		"topology: {label: /, oneAtATime: true}":           `topology.label: "/" is not a label key`,
		"topology: {label: zone}":                          "topology: the topology limits nothing",
		"topology: {label: zone, maxUnavailable: 0}":       "topology.maxUnavailable: with 0 nodes",
		"windows: [{length: 1h}]":                          "windows[0].start: the window has no start",
		"windows: [{start: '24:00', length: 1h}]":          `windows[0].start: "24:00" is not a time`,
		window("days: [Sat]"):                              "windows[0].length: the window has no length",
		window("length: 0h"):                               "windows[0].length: this is not a positive",
		window("length: 7d1s"):                             "windows[0].length: windows repeat every week",
		window("length: 1h, days: []"):                     "windows[0].days: with no days",
		window("length: 1h, days: [Sat, S]"):               `windows[0].days[1]: "S" is not a day`,
		window("length: 1h, timeZone: Local"):              "windows[0].timeZone: Local differs",
		window("length: 1h, timeZone: localtime"):          `windows[0].timeZone: "localtime" is not a time zone`,
		window("length: 1h, timeZone: Europe/Springfield"): `windows[0].timeZone: "Europe/Springfield" is not a time zone`,
	} {
		objects, diagnostics := renderer.Read(input(policy(rollout)), renderer.Options{})
		if contains(t, diagnostics.String(), "in.yaml:5: error: spec.rollout."+says); objects != nil || len(diagnostics) != 1 {
			t.Errorf("%s: want it refused with one error, got:\n%s", rollout, diagnostics)
		}
	}
}

func TestACycleIsOneError(t *testing.T) {
	named := func(name, after string) string {
		return strings.Replace(policy("after: ["+after+"]"), "infra", name, 1)
	}
	_, diagnostics := renderer.Read(input(named("a", "elsewhere, b")+named("b", "c")+named("c", "a")+named("d", "a")), renderer.Options{})
	equal(t, diagnostics.String(), "in.yaml:5: error: spec.rollout.after[1]: these pools would wait for each other, and never start: "+
		"a after b after c after a; remove one of them from after")
}
