package extras

import (
	"maps"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/disruption"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// ReadPrinted reads the normal form back from spec.lockstep of a MachineConfig, whose Ignition part is cfg. It fills in no
// defaults, so that what was printed stays what it was.
func ReadPrinted(v manifest.Value, cfg types.Config, positions map[ignition.Entry]manifest.Position) Set {
	if !v.IsSet() {
		return Set{}
	}
	v = v.Strict()
	set := manifest.Decode[Set](v)
	set.Marked = nil
	for i, p := range set.Packages {
		if p.Name == "" {
			checkPackageName("", v.Get("packages").Index(i).Get("name"))
		}
	}
	notePackages(set.Packages, v.Get("packages"), positions)
	for i, path := range set.Absent {
		noteAbsent(path, v.Get("absent").Index(i), positions)
	}
	users := userNames(cfg)
	for i, user := range set.Users {
		if !users[user.Name] {
			v.Get("users").Index(i).Errorf("spec.config has no user %s, or it is listed here twice; remove this item", manifest.Quote(user.Name))
		}
		delete(users, user.Name)
	}
	subjects := maps.Collect(Subjects(cfg, set))
	for i := range set.Rules {
		rule, at := &set.Rules[i], v.Get("rules").Index(i)
		if _, exists := subjects[rule.Subject]; !exists {
			at.Errorf("the config has no such path, unit or drop-in, or it has a rule already; remove this rule")
		}
		delete(subjects, rule.Subject)
		rule.checkPrinted(at)
	}
	set.Sort()
	return set
}

func (r *Rule) checkPrinted(at manifest.Value) {
	if _, known := origins[r.Origin]; !known && (r.Origin != "" || len(r.Actions) > 0 || r.Check == nil) {
		at.Get("origin").Errorf("%s is not an origin; %s", manifest.Quote(string(r.Origin)), suggest(r.Origin, origins))
	}
	for i := range r.Actions {
		action, at := &r.Actions[i], at.Get("actions").Index(i)
		_, known := actionTypes[action.Type]
		hasUnit := action.Type == Reload || action.Type == Restart
		switch {
		case !known:
			at.Get("type").Errorf("%s is not a type of action; %s", manifest.Quote(string(action.Type)), suggest(action.Type, actionTypes))
		case hasUnit != (action.Unit != ""), (action.Type == Run) != at.Get("command").IsSet():
			at.Errorf("a reload or a restart has a unit, a run has a command, and no other action has either; correct this one")
		case hasUnit && action.Unit != r.Unit: // The rule's own unit has passed the check of units.
			action.Unit = disruption.Unit(at.Get("unit"))
		}
	}
}

func suggest[K ~string, V any](word K, known map[K]V) string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(known)) {
		names = append(names, string(name))
	}
	return manifest.Suggest(string(word), names)
}
