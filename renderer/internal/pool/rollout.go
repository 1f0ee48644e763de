package pool

import (
	"slices"

	"google.golang.org/protobuf/proto"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// rollout reads spec.rollout. Defaults come out unset, so that to spell one out changes nothing.
func rollout(v manifest.Value) *lockstepv1.RolloutPolicy {
	if blank(v) || !mapping(v, "a rollout policy", "drainTimeout", "healthTimeout", "confirmTimeout", "drift", "kubernetes",
		"maxFailures", "offlineNodes", "after", "steps", "topology", "orderBy", "windows", "bootFallback") {
		return nil
	}
	policy := &lockstepv1.RolloutPolicy{
		DrainTimeout:   duration(v.Get("drainTimeout")),
		HealthTimeout:  duration(v.Get("healthTimeout")),
		ConfirmTimeout: duration(v.Get("confirmTimeout")),
		After:          after(v.Get("after")),
		Steps:          steps(v.Get("steps")),
		Topology:       topology(v.Get("topology")),
		OrderBy:        labelKey(v.Get("orderBy")),
	}
	if limit := amount(v.Get("maxFailures")); limit.GetValue() > 0 {
		policy.MaxFailures = limit
	}
	for _, at := range items(v.Get("windows")) {
		policy.Windows = append(policy.Windows, window(at))
	}
	switch at := v.Get("drift"); {
	case at.Text() == "Repair":
		policy.Drift = lockstepv1.DriftPolicy_DRIFT_POLICY_REPAIR
	case at.Text() != "Report" && !at.IsEmpty():
		at.Errorf("%s is not a drift policy; write Report or Repair", manifest.Quote(at.Text()))
	}
	switch at := v.Get("kubernetes"); {
	case at.Text() == "Ignore":
		policy.Kubernetes = lockstepv1.KubernetesPolicy_KUBERNETES_POLICY_IGNORE
	case at.Text() != "Drain" && !at.IsEmpty():
		at.Errorf("%s is not a policy for Kubernetes; write Drain, or Ignore for plain hosts", manifest.Quote(at.Text()))
	}
	switch at := v.Get("offlineNodes"); {
	case at.Text() == "Ignore":
		policy.OfflineNodes = lockstepv1.OfflinePolicy_OFFLINE_POLICY_IGNORE
	case at.Text() != "Count" && !at.IsEmpty():
		at.Errorf("%s is not a policy for offline nodes; write Count or Ignore", manifest.Quote(at.Text()))
	}
	switch at := v.Get("bootFallback"); {
	case at.Text() == "Optional":
		policy.BootFallback = lockstepv1.BootFallbackPolicy_BOOT_FALLBACK_POLICY_OPTIONAL
	case at.Text() != "Required" && !at.IsEmpty():
		at.Errorf("%s is not a policy for the boot fallback; write Required or Optional", manifest.Quote(at.Text()))
	}
	if proto.Size(policy) == 0 {
		return nil
	}
	return policy
}

func after(v manifest.Value) []string {
	var pools []string
	for _, at := range items(v) {
		if name := manifest.Decode[string](at); manifest.IsName(name) {
			pools = append(pools, name)
		} else {
			at.Errorf("%s is not the name of a pool; %s", manifest.Quote(name), manifest.NameRule)
		}
	}
	slices.Sort(pools)
	return slices.Compact(pools)
}

func steps(v manifest.Value) []*lockstepv1.Step {
	var list []*lockstepv1.Step
	// Numbers and percentages compare only once the pool's size is known.
	reached := map[bool]int32{}
	for _, at := range items(v) {
		if !mapping(at, "a step", "nodes", "soak", "approve") {
			continue
		}
		step := &lockstepv1.Step{Nodes: amount(at.Get("nodes")), Approve: manifest.Decode[bool](at.Get("approve"))}
		if d, ok := parseDuration(at.Get("soak").Text()); !ok || d > 0 {
			step.Soak = duration(at.Get("soak"))
		}
		switch nodes := step.GetNodes(); {
		case nodes == nil:
			at.Get("nodes").Errorf(`the step does not say how far it goes; write nodes: 1, or a percentage such as "25%%"`)
		case nodes.GetValue() == 0:
			at.Get("nodes").Errorf("a step of 0 nodes proves nothing; write at least 1, or paused: true to wait before the first node")
		case nodes.GetValue() < reached[nodes.GetPercent()]:
			at.Get("nodes").Errorf("this is fewer nodes than an earlier step has; steps are cumulative, so write the total that has the target by then")
		default:
			reached[nodes.GetPercent()] = nodes.GetValue()
		}
		list = append(list, step)
	}
	return list
}

func topology(v manifest.Value) *lockstepv1.Topology {
	if blank(v) || !mapping(v, "a topology", "label", "maxUnavailable", "oneAtATime") {
		return nil
	}
	t := &lockstepv1.Topology{
		Label: labelKey(v.Get("label")), MaxUnavailable: amount(v.Get("maxUnavailable")), OneAtATime: manifest.Decode[bool](v.Get("oneAtATime")),
	}
	if t.GetLabel() == "" {
		v.Get("label").Errorf("the topology has no label; write the key of the node label that names the zone, such as topology.kubernetes.io/zone")
	}
	switch at := v.Get("maxUnavailable"); {
	case t.GetMaxUnavailable() != nil && t.GetMaxUnavailable().GetValue() == 0:
		at.Errorf("with 0 nodes a zone, no node could ever update; write at least 1, or paused: true to stop updates")
	case blank(at) && !t.GetOneAtATime():
		v.Errorf("the topology limits nothing; write maxUnavailable for a limit in each zone, oneAtATime: true, or both")
	}
	return t
}
