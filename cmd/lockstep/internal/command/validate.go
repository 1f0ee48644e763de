package command

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func (a *app) validate() *cobra.Command {
	var from sources
	cmd := &cobra.Command{
		Use:   "validate -f PATH",
		Short: "Check configs and pools",
		Long: `Check configs and pools, and list every mistake with its file and line. No server is needed. To
check files against what a fleet has already, use 'lockstep apply --dry-run'.

The configs of each pool given, and of each role, are also merged, to find clashes between them.
Their templates are tried as far as that works without a node. The warning that a path
reboots the node goes by the input's disruption policy, not the fleet's.

If the input has pools, a config gets a warning if neither they nor worker and master select it.
With or without pools, a role that nothing selects gets a warning if it is one slip away from
worker or master, such as wroker. The warning names the role that was meant. 'lockstep plan' and
'lockstep apply' give the same warnings against the fleet's pools.` + inputHelp,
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
	groups, err := mergeGroups(objects)
	if err != nil {
		return nil, err
	}
	all, err := unselected(objects)
	if err != nil {
		return nil, err
	}
	// Groups overlap, and one clash is one mistake.
	said := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		rendered, found := renderer.Render(groups[name])
		if rendered != nil {
			found = append(found, rendered.TryTemplates(inputLoader(objects, rendered))...)
		}
		for _, d := range found {
			if line := (renderer.Diagnostics{d}).String(); !said[line] {
				said[line], all = true, append(all, d)
			}
		}
		if rendered != nil && rendered.Held != "" && !said[rendered.Held] {
			said[rendered.Held] = true
			all = append(all, warning(name+" would be held (ReleaseIncomplete): "+rendered.Held))
		}
	}
	return objects, a.diagnose(all)
}

// mergeGroups returns the sets of configs that are sure to meet in a pool, by what to call each.
func mergeGroups(objects *renderer.Objects) (groups map[string][]*renderer.Config, err error) {
	groups = map[string][]*renderer.Config{}
	roles := byRole(objects.Configs)
	roleless := roles[""]
	delete(roles, "")
	names := append(slices.Sorted(maps.Keys(roles)), placement.Master, placement.Worker)
	pools := assumePools(objects.Pools, names...)
	var generated []*renderer.Config
	for _, c := range roleless {
		switch {
		case c.PoolSelector() != "" && matchesAny(c, pools):
			generated = append(generated, c)
		case c.PoolSelector() != "":
			name := "a pool with the labels " + c.PoolSelector()
			groups[name] = append(groups[name], c)
		case !placement.Generated(c.Name()) && len(c.Labels()) == 0:
			// Other labels may send configs to different pools. Those with none can only be applied to one, with --pool.
			groups["the configs with no role"] = append(groups["the configs with no role"], c)
		}
	}
	for _, name := range names {
		if groups["role "+name], err = renderer.Select(rolePool(name), pools, slices.Concat(roles[name], generated)); err != nil {
			return nil, err
		}
	}
	for _, pool := range objects.Pools {
		if groups["pool "+pool.GetName()], err = renderer.Select(pool, pools, objects.Configs); err != nil {
			return nil, err
		}
	}
	return groups, nil
}
