package revise

import (
	"cmp"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// inputs are all that a pool's rendered config depends on.
type inputs struct {
	// configs are ordered by name.
	configs []*record.Config
	// roles has, by name, the role of each generated config. Relabelling any pool may change it, and so the merge order.
	roles map[string]string
}

// selection returns what a pool selects in a fleet with the given pools and configs.
func selection(pool *record.Pool, pools []*pb.PoolSpec, configs map[string]*record.Config) (inputs, error) {
	selector, err := placement.For(pool.GetSpec(), pools)
	if err != nil {
		return inputs{}, err
	}
	in := inputs{roles: map[string]string{}}
	for name, config := range configs {
		role, selected := selector.Selects(name, config.GetLabels(), config.GetPoolSelector())
		if selected {
			in.configs = append(in.configs, config)
		}
		if role != "" {
			in.roles[name] = role
		}
	}
	slices.SortFunc(in.configs, func(a, b *record.Config) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return in, nil
}

func specs(pools map[string]*record.Pool) []*pb.PoolSpec {
	all := make([]*pb.PoolSpec, 0, len(pools))
	for _, pool := range pools {
		all = append(all, pool.GetSpec())
	}
	return all
}
