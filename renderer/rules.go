package renderer

import (
	"cmp"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// CheckRules warns of the paths in configs of `variant: lockstep` that have no rule from anywhere, so that each change of
// them reboots. Rules are the fleet's own disruption rules, without the default ones, and may be nil. The input's replace them.
func (o *Objects) CheckRules(rules *lockstepv1.DisruptionPolicy) Diagnostics {
	if !slices.ContainsFunc(o.Configs, func(c *Config) bool { return len(c.config.Unruled) > 0 }) {
		return nil
	}
	policy := disruption.WithDefaults(cmp.Or(o.Disruption, rules))
	type rolePath struct{ role, path string }
	ruled := map[rolePath]bool{}
	for _, c := range o.Configs {
		for path := range c.config.Spec.RuledPaths() {
			for _, role := range c.rolesOrNone() {
				ruled[rolePath{role, path}] = true
			}
		}
	}
	var report manifest.Report
	said := map[manifest.Position]bool{} // All the files of a tree are at one place.
	for _, c := range o.Configs {
		for _, entry := range c.config.Unruled {
			at := c.config.Positions[entry]
			lacksRule := func(role string) bool { return !ruled[rolePath{role, entry.Name}] }
			_, covering := disruption.PriceAlone(disruption.Change{Kind: disruption.Path, Name: entry.Name}, policy)
			if said[at] || covering != "" || !slices.ContainsFunc(c.rolesOrNone(), lacksRule) {
				continue
			}
			said[at] = true
			report.Warnf(at, "%s has no rule, so each change of it drains and reboots the node; give the entry or the config an "+
				"on_change: none, reboot, or a list such as [{restart: UNIT}]", manifest.Quote(entry.Name))
		}
	}
	return report.Diagnostics()
}

func (c *Config) rolesOrNone() []string {
	if roles := c.Roles(); len(roles) > 0 {
		return roles
	}
	return []string{""}
}
