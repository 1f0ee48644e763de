package renderer

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/placement"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machine"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
	"github.com/lockstep-fleet/lockstep/renderer/internal/merge"
)

// Select returns the configs that a pool selects, in merge order. An empty selector selects none.
//
// A KubeletConfig or a ContainerRuntimeConfig has the role of each pool that it matches, so pools are all that the fleet
// has. What is returned for one is a copy, which tells [Render] the role that it was selected in.
func Select(pool *lockstepv1.PoolSpec, pools []*lockstepv1.PoolSpec, configs []*Config) ([]*Config, error) {
	selector, err := placement.For(pool, pools)
	if err != nil {
		return nil, err
	}
	var selected []*Config
	for _, c := range configs {
		role, ok := selector.Selects(c.Name(), c.config.Labels, c.PoolSelector())
		if !ok {
			continue
		}
		if role != "" {
			c = new(*c)
			c.config.Role = role
		}
		selected = append(selected, c)
	}
	slices.SortStableFunc(selected, func(a, b *Config) int { return merge.Compare(&a.config, &b.config) })
	return selected, nil
}

// Rendered is the merge of a pool's configs.
type Rendered struct {
	// Spec is what ends up on a machine. Remote contents are named by their URL, and with [Options.ForApply] by a hash too.
	Spec *lockstepv1.MachineSpec
	// Hash is 32 hex digits that depend on Spec alone, and are the same in every release.
	Hash string
	// Configs are the names of the configs, in merge order.
	Configs []string
	// Origins says which config each entry came from, ordered by kind and name.
	Origins []*lockstepv1.Origin
	// Held is empty unless the release is incomplete. Then it says why, naming the configs and their stamps.
	Held string
	// Contents has the blobs that rendering itself made, by digest: that of Spec.FirstBoot, if it is set.
	Contents map[string][]byte
	// NodeValues has the values of single nodes as JSON objects, by the nodes' names, if Spec has a template. They are in
	// neither Spec nor Hash.
	NodeValues map[string]string

	merged  machineconfig.Spec
	configs []*Config
}

// Render merges configs, which may be in any order or none at all. It reports only what is wrong with the whole, and
// returns nil if that is an error.
func Render(configs []*Config) (*Rendered, Diagnostics) {
	var report manifest.Report
	ordered := make([]*machineconfig.Config, len(configs))
	seen := make(map[string]bool, len(configs))
	for i, c := range configs {
		if seen[c.Name()] {
			report.Errorf(manifest.Position{File: c.File()}, "two configs are named %s; keep one", manifest.Quote(c.Name()))
		}
		ordered[i], seen[c.Name()] = &c.config, true
	}
	slices.SortStableFunc(ordered, merge.Compare)

	merged, sources := merge.Specs(ordered), merge.Trace(ordered)
	if sources.Check(merged, &report); report.Errors() > 0 {
		return nil, report.Diagnostics()
	}
	machine.FillDefaults(&merged.Ignition)
	r := &Rendered{Origins: sources.Origins(merged), Held: merge.Held(ordered), merged: merged, configs: configs}
	r.Spec, r.Contents = machine.Spec(merged)
	r.Hash = machine.Hash(r.Spec)
	if machine.HasTemplate(r.Spec) {
		r.NodeValues = nodeValuesOf(merged.Extras)
	}
	for _, c := range ordered {
		r.Configs = append(r.Configs, c.Name)
	}
	return r, report.Diagnostics()
}

// Name is the rendered config's name in a pool: rendered-<pool>-<hash>.
func (r *Rendered) Name(pool string) string { return "rendered-" + pool + "-" + r.Hash }

// MachineConfig prints the merge as one MachineConfig in indented JSON, as [Config.MachineConfig] does.
func (r *Rendered) MachineConfig(name string, load Loader) ([]byte, error) {
	return machineconfig.Config{Name: name, Spec: r.merged}.Document(ignition.Loader(load))
}

// HasExtras says whether the merge has anything that only `variant: lockstep` gives: packages, absent paths, rules, values or
// ssh_keys_exclusive.
func (r *Rendered) HasExtras() bool { return !canonical.IsUnset(r.merged.Extras) }

// Ignition prints spec.config of [Rendered.MachineConfig] alone. The MachineConfig's own fields, such as the OS image
// and spec.kernelArguments, are not part of it, nor is what [Rendered.HasExtras] tells of. Files and units with a template or
// a secret are left out, unless [Rendered.ForNode] has expanded them.
func (r *Rendered) Ignition(load Loader) ([]byte, error) {
	cfg, err := ignition.ForIgnition(r.merged.Ignition, ignition.Loader(load))
	if err != nil {
		return nil, err
	}
	return canonical.Indented(cfg), nil
}
