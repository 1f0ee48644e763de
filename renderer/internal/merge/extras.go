package merge

import (
	"maps"
	"slices"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
)

// withoutBeaten returns the configs' Ignition parts, less the files, directories and links that a later config says are absent.
func withoutBeaten(configs []*machineconfig.Config) []types.Config {
	parts, absent := make([]types.Config, len(configs)), map[string]bool{}
	for i, c := range slices.Backward(configs) {
		parts[i] = c.Spec.Ignition
		if storage := &parts[i].Storage; len(absent) > 0 {
			storage.Files = without(storage.Files, absent)
			storage.Directories = without(storage.Directories, absent)
			storage.Links = without(storage.Links, absent)
		}
		for _, path := range c.Spec.Extras.Absent {
			absent[path] = true
		}
	}
	return parts
}

func without[T util.Keyed](entries []T, keys map[string]bool) []T {
	return slices.DeleteFunc(slices.Clone(entries), func(entry T) bool { return keys[entry.Key()] })
}

func mergeExtras(configs []*machineconfig.Config) extras.Set {
	packages, users, absent := map[string]extras.Package{}, map[string]extras.User{}, map[string]bool{}
	for _, c := range configs {
		for _, p := range c.Spec.Extras.Packages {
			packages[p.Name] = p
		}
		for _, user := range c.Spec.Extras.Users {
			users[user.Name] = user
		}
		if len(absent) > 0 {
			for subject := range extras.Subjects(c.Spec.Ignition, extras.Set{}) {
				delete(absent, subject.Path)
			}
		}
		for _, path := range c.Spec.Extras.Absent {
			absent[path] = true
		}
	}
	merged := extras.Set{
		Packages: slices.Collect(maps.Values(packages)),
		Users:    slices.Collect(maps.Values(users)),
		Absent:   slices.Collect(maps.Keys(absent)),
		Rules:    mergeRules(configs),
	}
	merged.Values, merged.NodeValues = mergeValues(configs)
	merged.Sort()
	return merged
}

// mergeValues goes by the keys at the top, and looks into no value.
func mergeValues(configs []*machineconfig.Config) (extras.Values, extras.NodeValues) {
	shared, byNode := extras.Values{}, extras.NodeValues{}
	for _, c := range configs {
		maps.Copy(shared, c.Spec.Extras.Values)
		for name, own := range c.Spec.Extras.NodeValues {
			byNode[name] = byNode[name].Over(own)
		}
	}
	return shared, byNode
}

// mergeRules keeps a rule with its path or unit, whichever config gives the contents, because the program that reads them is
// the same. The actions of the strongest origin win, and of equal ones the later. The last check wins.
func mergeRules(configs []*machineconfig.Config) []extras.Rule {
	if !slices.ContainsFunc(configs, func(c *machineconfig.Config) bool { return len(c.Spec.Extras.Rules) > 0 }) {
		return nil
	}
	rules, kinds := map[extras.Subject]extras.Rule{}, map[extras.Subject]ignition.Kind{}
	defined := definedUnits(configs...)
	for _, c := range configs {
		for subject, entry := range extras.Subjects(c.Spec.Ignition, c.Spec.Extras) {
			// The check of a file would fail once the path is absent, or a directory.
			if rule, has := rules[subject]; has && kinds[subject] != entry.Kind {
				rule.Check = nil
				rules[subject] = rule
			}
			kinds[subject] = entry.Kind
		}
		definedHere := definedUnits(c)
		for _, rule := range c.Spec.Extras.Rules {
			// To add a drop-in to another config's unit must not change what that unit costs.
			if rule.Dropin == "" && defined[rule.Unit] && !definedHere[rule.Unit] && rule.Origin != extras.FromEntry {
				rule.Origin, rule.Actions = "", nil
			}
			rules[rule.Subject] = overlayRule(rules[rule.Subject], rule)
		}
	}
	var merged []extras.Rule
	for subject := range kinds {
		rule := rules[subject]
		if subject.Dropin != "" {
			rule = overlayRule(inherited(rules[extras.Subject{Unit: subject.Unit}]), rule)
		}
		if rule.Subject = subject; rule.Origin != "" || rule.Check != nil {
			merged = append(merged, rule)
		}
	}
	return merged
}

func overlayRule(earlier, later extras.Rule) extras.Rule {
	if earlier.Origin.Beats(later.Origin) {
		later.Origin, later.Actions = earlier.Origin, earlier.Actions
	}
	if later.Check == nil {
		later.Check = earlier.Check
	}
	return later
}

// inherited is the part of a unit's rule that covers its drop-ins: what the unit's entry itself says.
func inherited(unit extras.Rule) extras.Rule {
	if unit.Origin != extras.FromEntry {
		return extras.Rule{Check: unit.Check}
	}
	return unit
}

// definedUnits has the units of which the configs give more than drop-ins.
func definedUnits(configs ...*machineconfig.Config) map[string]bool {
	defined := map[string]bool{}
	for _, c := range configs {
		for _, unit := range c.Spec.Ignition.Systemd.Units {
			if unit.Contents != nil || unit.Enabled != nil || unit.Mask != nil {
				defined[unit.Name] = true
			}
		}
	}
	return defined
}
