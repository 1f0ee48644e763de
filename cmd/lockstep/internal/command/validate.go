package command

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func (a *app) validate() *cobra.Command {
	var from sources
	cmd := &cobra.Command{
		Use:   "validate -f PATH",
		Short: "Check configs and pools",
		Long: `Check configs and pools, and list every mistake with its file and line. No server is needed.

The configs of each pool given, and of each role, are also merged, to find clashes between them.
To check files against what a fleet has already, use 'lockstep apply --dry-run'.`,
		Example: `  lockstep validate -f configs/
  kustomize build overlays/prod | lockstep validate -f -`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			objects, err := interruptible(cmd.Context(), func() (*renderer.Objects, error) { return a.check(cmd.Context(), from) })
			if err != nil {
				return err
			}
			found := fmt.Sprintf("valid: %s, %s", text.Count(len(objects.Configs), "config"), text.Count(len(objects.Pools), "pool"))
			if objects.Disruption != nil {
				found += ", a disruption policy"
			}
			a.say(found)
			return nil
		},
	}
	a.sourceFlags(cmd, &from, roleUsage)
	return cmd
}

func (a *app) check(ctx context.Context, from sources) (*renderer.Objects, error) {
	objects, err := a.objects(ctx, from)
	if err != nil {
		return nil, err
	}
	groups := map[string][]*renderer.Config{}
	for role, configs := range byRole(objects.Configs) {
		if role != "" {
			groups["role "+role] = configs
			continue
		}
		// Other labels may send configs to different pools. Those with none can only be applied to one, with --pool.
		groups["the configs with no role"] = slices.DeleteFunc(configs, func(c *renderer.Config) bool { return len(c.Labels()) > 0 })
	}
	for _, pool := range objects.Pools {
		if groups["pool "+pool.GetName()], err = renderer.Select(pool, objects.Configs); err != nil {
			return nil, err
		}
	}
	// Groups overlap, and one clash is one mistake.
	said := map[string]bool{}
	var all renderer.Diagnostics
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		rendered, found := renderer.Render(groups[name])
		for _, d := range found {
			if line := (renderer.Diagnostics{d}).String(); !said[line] {
				said[line], all = true, append(all, d)
			}
		}
		if rendered != nil && rendered.Held != "" && !said[rendered.Held] {
			said[rendered.Held] = true
			a.warn(name + " would be held (ReleaseIncomplete): " + rendered.Held)
		}
	}
	return objects, a.diagnose(all)
}
