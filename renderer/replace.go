package renderer

import "github.com/lockstep-fleet/lockstep/renderer/internal/ignition"

// NamedAfterFile says whether the config gives itself no name. It is false after [Config.UnmarshalBinary].
func (c *Config) NamedAfterFile() bool { return c.config.Unnamed }

// Replaces says whether the config has at most half of another's entries, and so is hardly a later version of it.
func (c *Config) Replaces(old *Config) bool {
	has := map[ignition.Entry]bool{}
	for _, entry := range c.config.Spec.Entries() {
		has[entry] = true
	}
	entries, kept := old.config.Spec.Entries(), 0
	for _, entry := range entries {
		if has[entry] {
			kept++
		}
	}
	return 2*kept <= len(entries) && kept < len(entries)
}
