package renderer

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// HasMisspeltRole says whether the config goes by a role that is one slip of the fingers away from a built-in one.
func (c *Config) HasMisspeltRole() bool {
	return c.PoolSelector() == "" && slices.ContainsFunc(c.Roles(), func(role string) bool { return misspeltRole(role) != "" })
}

// UnusedRoles warns of the roles that none of the pools selects, for a config that has several and is selected for another.
// Of a config that no pool selects at all, [Config.Unselected] warns.
func (c *Config) UnusedRoles(pools []*lockstepv1.PoolSpec) Diagnostics {
	roles := c.Roles()
	if len(roles) <= 1 {
		return nil
	}
	unused := slices.Clone(roles)
	var names []string
	for _, pool := range pools {
		names = append(names, pool.GetName())
		if selector, err := placement.For(pool, nil); err == nil {
			unused = slices.DeleteFunc(unused, func(role string) bool { return selector.SelectsAs(role, c.config.Labels) })
		}
	}
	if len(unused) == len(roles) {
		return nil
	}
	var report manifest.Report
	for _, role := range unused {
		fix := "remove it, or apply a pool that selects it"
		if i := slices.IndexFunc(names, func(name string) bool { return manifest.IsSlip(role, name) }); i >= 0 {
			fix = manifest.Suggest(role, names[i:i+1])
		}
		report.Warnf(c.config.Placed, "no pool selects the role %s of config %s; %s", manifest.Quote(role), c.Name(), fix)
	}
	return report.Diagnostics()
}
