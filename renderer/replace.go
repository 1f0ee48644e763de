package renderer

import (
	"path"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
)

// NamedAfterFile says whether the config has the name of its file, as one has that gives itself none.
func (c *Config) NamedAfterFile() bool {
	letters := func(s string) string {
		return strings.Map(func(r rune) rune {
			if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
				return r
			}
			return -1
		}, strings.ToLower(s))
	}
	base := path.Base(c.File())
	return letters(c.Name()) == letters(strings.TrimSuffix(base, path.Ext(base)))
}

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
