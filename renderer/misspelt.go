package renderer

import "github.com/lockstep-fleet/lockstep/internal/placement"

// HasMisspeltRole says whether the config goes by a role that is one slip of the fingers away from a built-in one.
func (c *Config) HasMisspeltRole() bool {
	return c.PoolSelector() == "" && misspeltRole(c.config.Labels[placement.RoleLabel]) != ""
}
