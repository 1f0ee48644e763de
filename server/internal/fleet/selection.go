package fleet

import (
	"cmp"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Inputs are all that a pool's rendered config depends on.
type Inputs struct {
	// Configs are ordered by name.
	Configs []*record.Config
	// Roles has, by name, the role of each config that has no single one. Relabelling any pool may change it, and so the merge order.
	Roles map[string]string
}

// Selections says what the pools of one catalog select.
type Selections struct {
	Pools []*pb.PoolSpec

	all []*record.Config
	// ofManyRoles are the configs that have no single role: the generated ones, and those that have several.
	ofManyRoles []*record.Config
	byRole      map[string][]*record.Config
}

// SelectionsOf prepares a catalog for that.
func SelectionsOf(catalog *record.Catalog) *Selections {
	s := &Selections{all: catalog.GetConfigs(), byRole: map[string][]*record.Config{}}
	for _, pool := range catalog.GetPools() {
		s.Pools = append(s.Pools, pool.GetSpec())
	}
	for _, config := range s.all {
		roles := placement.Roles(config.GetLabels())
		switch {
		case placement.Generated(config.GetName()), len(roles) > 1:
			s.ofManyRoles = append(s.ofManyRoles, config)
		default:
			role := placement.LastRole(roles)
			s.byRole[role] = append(s.byRole[role], config)
		}
	}
	return s
}

// Of returns what a pool selects. Nil selects nothing.
func (s *Selections) Of(pool *pb.PoolSpec) (Inputs, error) {
	if pool == nil {
		return Inputs{}, nil
	}
	selector, err := placement.For(pool, s.Pools)
	if err != nil {
		return Inputs{}, err
	}
	candidates := s.all
	if roles, limited := selector.OnlyRoles(); limited {
		candidates = slices.Clone(s.ofManyRoles)
		for _, role := range roles {
			candidates = append(candidates, s.byRole[role]...)
		}
	}
	in := Inputs{Roles: map[string]string{}}
	for _, config := range candidates {
		role, selected := selector.Selects(config.GetName(), config.GetLabels(), config.GetPoolSelector())
		if selected {
			in.Configs = append(in.Configs, config)
		}
		if role != "" {
			in.Roles[config.GetName()] = role
		}
	}
	slices.SortFunc(in.Configs, func(a, b *record.Config) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return in, nil
}
