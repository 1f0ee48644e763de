package merge

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Held says why configs in merge order are only part of a release. It is empty if they are coherent.
func Held(configs []*machineconfig.Config) string {
	stamped := map[string][]string{}
	var image *machineconfig.Config
	for _, c := range configs {
		if c.Release != "" {
			stamped[c.Release] = append(stamped[c.Release], c.Name)
		}
		if c.Spec.OSImage != "" {
			image = c
		}
	}
	var stamps []string
	for _, release := range slices.Sorted(maps.Keys(stamped)) {
		stamps = append(stamps, fmt.Sprintf("%s on %s", manifest.Quote(release), listConfigs(stamped[release])))
	}
	switch {
	case len(stamps) > 1:
		return "the release stamps disagree: " + strings.Join(stamps, "; ")
	case len(stamps) == 1 && image != nil && image.Release == "":
		return fmt.Sprintf("config %s supplies the OS image and has no release stamp, but there is %s", image.Name, stamps[0])
	}
	return ""
}
