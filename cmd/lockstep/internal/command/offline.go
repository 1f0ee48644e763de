package command

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// assumePools stands in for the fleet where no server is asked. To the input's pools it adds, for each name that they
// lack, a pool that selects just that role.
func assumePools(given []*pb.PoolSpec, names ...string) []*pb.PoolSpec {
	pools := slices.Clone(given)
	for _, name := range names {
		if !slices.ContainsFunc(pools, func(p *pb.PoolSpec) bool { return p.GetName() == name }) {
			pools = append(pools, rolePool(name))
		}
	}
	return pools
}

func rolePool(role string) *pb.PoolSpec {
	return &pb.PoolSpec{Name: role, ConfigSelector: placement.RoleLabel + "=" + role}
}

func matchesAny(c *renderer.Config, pools []*pb.PoolSpec) bool {
	return slices.ContainsFunc(pools, func(p *pb.PoolSpec) bool { return placement.Matches(c.PoolSelector(), p) })
}

// byRole has the configs with no role under "".
func byRole(configs []*renderer.Config) map[string][]*renderer.Config {
	roles := map[string][]*renderer.Config{}
	for _, c := range configs {
		own := c.Roles()
		if len(own) == 0 {
			own = []string{""}
		}
		for _, role := range own {
			roles[role] = append(roles[role], c)
		}
	}
	return roles
}

func warning(message string) *pb.Diagnostic {
	return &pb.Diagnostic{Severity: pb.Severity_SEVERITY_WARNING, Message: message}
}

// unselected warns of the configs that no pool selects. An input with no pools says nothing of the fleet's, so there only
// a misspelt built-in role is worth a warning.
func unselected(objects *renderer.Objects) (renderer.Diagnostics, error) {
	pools, selected := assumePools(objects.Pools, placement.Master, placement.Worker), map[string]bool{}
	for _, pool := range pools {
		configs, err := renderer.Select(pool, pools, objects.Configs)
		if err != nil {
			return nil, err
		}
		for _, c := range configs {
			selected[c.Name()] = true
		}
	}
	var found renderer.Diagnostics
	for _, c := range objects.Configs {
		switch {
		case len(objects.Pools) == 0 && !c.HasMisspeltRole():
		case selected[c.Name()]:
			found = append(found, c.UnusedRoles(pools)...)
		default:
			found = append(found, c.Unselected()...)
		}
	}
	return found, nil
}
