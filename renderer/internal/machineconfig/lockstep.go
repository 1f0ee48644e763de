package machineconfig

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// roleLabels returns the labels for the pools of a config of the lockstep variant.
func roleLabels(pools []string, at manifest.Value) map[string]string {
	if at.IsList() && len(pools) == 0 {
		at.Errorf("the list names no pool; write one such as [worker], or leave the key out and pass --pool")
	}
	for i, pool := range pools {
		if pool == "" || len(validation.IsValidLabelValue(pool)) > 0 {
			at.Index(i).Errorf("%s is not a pool's name; %s", manifest.Quote(pool), manifest.LabelValueRule)
		}
	}
	return placement.RoleLabels(slices.Compact(slices.Sorted(slices.Values(pools))))
}

// unruled lists the paths of a spec that have no actions from anywhere.
func (s Spec) unruled() []ignition.Entry {
	ruled := s.RuledPaths()
	var entries []ignition.Entry
	for subject, entry := range extras.Subjects(s.Ignition, s.Extras) {
		if subject.Unit == "" && !ruled[subject.Path] {
			entries = append(entries, entry)
		}
	}
	return entries
}

// RuledPaths has the paths whose rules say what follows a change.
func (s Spec) RuledPaths() map[string]bool {
	ruled := map[string]bool{}
	for _, rule := range s.Extras.Rules {
		if rule.Path != "" && rule.Origin != "" {
			ruled[rule.Path] = true
		}
	}
	return ruled
}
