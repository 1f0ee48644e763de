// Package pool reads one MachineConfigPool. It knows nothing of configs or nodes.
package pool

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Kind is MCO's name for a pool.
const Kind = "MachineConfigPool"

type poolSpec struct {
	ConfigSelector  selector         `json:"machineConfigSelector"`
	NodeSelector    selector         `json:"nodeSelector"`
	Paused          bool             `json:"paused"`
	MaxUnavailable  string           `json:"maxUnavailable"`
	Rollout         manifest.Skipped `json:"rollout"`
	Configuration   manifest.Skipped `json:"configuration"`
	PinnedImageSets manifest.Skipped `json:"pinnedImageSets"`
	OSImageStream   manifest.Skipped `json:"osImageStream"`
}

// Read returns the pool in a document, and false if it has none. The pool is of no use if errors were reported.
func Read(doc manifest.Value) (*lockstepv1.PoolSpec, bool) {
	meta, ok := manifest.Object(doc)
	if !ok {
		return nil, false
	}
	if at := doc.Get("metadata", "name"); meta.Name == "" {
		at.Errorf("the pool has no name; write metadata.name")
	} else if !manifest.IsName(meta.Name) {
		at.Errorf("%s is not a name; %s", manifest.Quote(meta.Name), manifest.NameRule)
	}

	v := doc.Get("spec")
	spec := manifest.Decode[poolSpec](v)
	configs, nodes := v.Get("machineConfigSelector"), v.Get("nodeSelector")
	if !configs.IsSet() && !nodes.IsSet() {
		v.Errorf("the pool has neither selector, so this is a patch, and it would empty the real pool; " +
			"give the whole pool, with machineConfigSelector and nodeSelector")
		return nil, false
	}
	if at := v.Get("pinnedImageSets"); !at.IsEmpty() {
		at.Warnf("ignored, as Lockstep does not pin container images; pull them from a unit")
	}
	if at := v.Get("osImageStream"); !at.IsEmpty() {
		at.Warnf("ignored, as Lockstep has no image streams; write osImageURL in a MachineConfig")
	}
	return &lockstepv1.PoolSpec{
		Name:           meta.Name,
		Labels:         meta.Labels,
		ConfigSelector: spec.ConfigSelector.format(configs, "configs"),
		NodeSelector:   spec.NodeSelector.format(nodes, "nodes"),
		Paused:         spec.Paused,
		MaxUnavailable: maxUnavailable(spec.MaxUnavailable, v.Get("maxUnavailable")),
		Rollout:        rollout(v.Get("rollout")),
	}, true
}

func maxUnavailable(text string, at manifest.Value) *lockstepv1.Amount {
	if text == "" {
		return nil
	}
	digits, percent := strings.CutSuffix(text, "%")
	number, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(digits), ".0"), 10, 32)
	switch {
	case err != nil || number < 0 || percent && number > 100:
		at.Errorf(`%s is not an amount of nodes; write a whole number such as 2, or a percentage up to "100%%"`, manifest.Quote(text))
		return nil
	case number == 0:
		at.Warnf("0 counts as 1; to stop updates, write paused: true")
		return &lockstepv1.Amount{Value: 1}
	}
	return &lockstepv1.Amount{Value: int32(number), Percent: percent}
}

var (
	supported   = []string{"drainTimeout", "healthTimeout", "confirmTimeout", "drift", "kubernetes"}
	unsupported = []string{"maxFailures", "offlineNodes", "after", "steps", "topology", "orderBy", "windows"}
)

// rollout ignores no key, since an operator would rely on a safety rule that is not in force.
func rollout(v manifest.Value) *lockstepv1.RolloutPolicy {
	if !v.IsMapping() && !v.IsEmpty() {
		v.Errorf("this value does not fit here; write a mapping of keys to values")
	}
	for key, at := range v.Fields() {
		switch {
		case slices.Contains(supported, key):
		case slices.Contains(unsupported, key):
			at.Errorf("%s is not supported by this version; remove it, or upgrade Lockstep", key)
		default:
			at.Errorf("unknown key in a rollout policy; %s", manifest.Suggest(key, slices.Concat(supported, unsupported)))
		}
	}
	policy := &lockstepv1.RolloutPolicy{
		DrainTimeout:   duration(v.Get("drainTimeout")),
		HealthTimeout:  duration(v.Get("healthTimeout")),
		ConfirmTimeout: duration(v.Get("confirmTimeout")),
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
	if proto.Size(policy) == 0 {
		return nil
	}
	return policy
}

func duration(v manifest.Value) *durationpb.Duration {
	if v.IsEmpty() {
		return nil
	}
	d, err := time.ParseDuration(v.Text())
	if err != nil || d <= 0 {
		v.Errorf("this is not a positive duration; write a number with its unit, such as 90s, 10m or 1h30m")
		return nil
	}
	return durationpb.New(d)
}
