package session

import (
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

const (
	maxFacts     = 32
	maxFactBytes = 255
)

var factKey = regexp.MustCompile(`^[a-z][a-z0-9_]{0,31}$`)

// cleanFacts bounds a node's facts. A value that is too long or not printable is put in quotes, with escapes, and so
// cannot pass for a plain word in a template or on a screen.
func cleanFacts(facts map[string]string) fleet.PackedFacts {
	kept := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		value := facts[key]
		if len(kept) == maxFacts || value == "" || !factKey.MatchString(key) {
			continue
		}
		if len(value) > maxFactBytes || text.Line(value) != value {
			value = text.Clip(strconv.QuoteToASCII(text.Clip(value, maxFactBytes)), maxFactBytes)
		}
		kept[key] = value
	}
	return fleet.PackFacts(kept)
}
