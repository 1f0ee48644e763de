// Package pool reads MachineConfigPools. It knows nothing of configs or nodes.
package pool

import (
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Kind is MCO's name for a pool.
const Kind = "MachineConfigPool"

type poolSpec struct {
	ConfigSelector  selector         `json:"machineConfigSelector"`
	NodeSelector    selector         `json:"nodeSelector"`
	Paused          bool             `json:"paused"`
	MaxUnavailable  manifest.Skipped `json:"maxUnavailable"`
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
		MaxUnavailable: maxUnavailable(v.Get("maxUnavailable")),
		Rollout:        rollout(v.Get("rollout")),
	}, true
}

func maxUnavailable(at manifest.Value) *lockstepv1.Amount {
	limit := amount(at)
	if limit != nil && limit.GetValue() == 0 {
		at.Warnf("0 counts as 1; to stop updates, write paused: true")
		return &lockstepv1.Amount{Value: 1}
	}
	return limit
}
