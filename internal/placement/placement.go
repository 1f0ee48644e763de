// Package placement says which configs a pool selects. It needs only names, labels and selectors, so that the server can
// ask without reading a stored config, and get the answer that the renderer gives. It does no I/O.
package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/selection"

	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The labels that MCO's objects use.
const (
	// RoleLabel is on configs.
	RoleLabel = "machineconfiguration.openshift.io/role"
	// PoolLabelPrefix, followed by its name, is a label that every pool counts as having.
	PoolLabelPrefix = "pools.operator.machineconfiguration.openshift.io/"
	builtInLabel    = "machineconfiguration.openshift.io/mco-built-in"
)

// rolePrefix, followed by a role, is a label of a config that has several.
const rolePrefix = "role.lockstep/"

// RoleLabels returns the labels of a config with some roles.
func RoleLabels(roles []string) map[string]string {
	if len(roles) == 1 {
		return map[string]string{RoleLabel: roles[0]}
	}
	all := map[string]string{}
	for _, role := range roles {
		all[rolePrefix+role] = ""
	}
	return all
}

// Roles returns, sorted, the roles that a config's labels give it.
func Roles(configLabels map[string]string) []string {
	var roles []string
	for key, value := range configLabels {
		if role, ok := strings.CutPrefix(key, rolePrefix); ok {
			roles = append(roles, role)
		} else if key == RoleLabel && value != "" {
			roles = append(roles, value)
		}
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

// LastRole returns the role that is merged last, or "" if there is none.
func LastRole(roles []string) string {
	if len(roles) == 0 {
		return ""
	}
	return slices.MaxFunc(roles, func(a, b string) int { return cmp.Compare(Rank(a), Rank(b)) })
}

// The pools that a new fleet has.
const (
	Master = "master"
	Worker = "worker"
)

// Generated reports whether a config's name is that of a KubeletConfig or a ContainerRuntimeConfig, KIND/NAME. Such a
// config selects pools, and has the role of each.
func Generated(name string) bool { return strings.Contains(name, "/") }

// Matches reports whether a generated config's pool selector matches a pool. An empty one matches none.
func Matches(poolSelector string, pool *pb.PoolSpec) bool {
	selector, err := parse(poolSelector)
	return err == nil && selector.Matches(poolLabels(pool))
}

func parse(selector string) (labels.Selector, error) {
	if strings.TrimSpace(selector) == "" {
		return labels.Nothing(), nil
	}
	return labels.Parse(selector)
}

// poolLabels adds the labels that a cluster gives its pools, and that users' files therefore leave out.
func poolLabels(pool *pb.PoolSpec) labels.Set {
	all := labels.Set{PoolLabelPrefix + pool.GetName(): ""}
	if pool.GetName() == Master || pool.GetName() == Worker {
		all[builtInLabel] = ""
	}
	maps.Copy(all, pool.GetLabels())
	return all
}

// Selector selects the configs of one pool.
type Selector struct {
	configs labels.Selector
	// roles are the pools whose role this one selects, the last to be merged first. Few configs need them.
	roles func() []*pb.PoolSpec
}

// For returns the selector of a pool. Pools are all that the fleet has, with or without that one.
func For(pool *pb.PoolSpec, pools []*pb.PoolSpec) (Selector, error) {
	configs, err := parse(pool.GetConfigSelector())
	if err != nil {
		return Selector{}, fmt.Errorf("the config selector of pool %q: %w", pool.GetName(), err)
	}
	s := Selector{configs: configs}
	s.roles = sync.OnceValue(func() []*pb.PoolSpec { return s.rolesAmong(pool, pools) })
	return s, nil
}

func (s Selector) rolesAmong(pool *pb.PoolSpec, pools []*pb.PoolSpec) (roles []*pb.PoolSpec) {
	if !slices.ContainsFunc(pools, func(p *pb.PoolSpec) bool { return p.GetName() == pool.GetName() }) {
		pools = append(slices.Clip(pools), pool)
	}
	only, limited := s.OnlyRoles()
	for _, other := range pools {
		if _, named := slices.BinarySearch(only, other.GetName()); (named || !limited) && s.configs.Matches(labels.Set{RoleLabel: other.GetName()}) {
			roles = append(roles, other)
		}
	}
	slices.SortFunc(roles, func(a, b *pb.PoolSpec) int {
		return cmp.Or(cmp.Compare(Rank(b.GetName()), Rank(a.GetName())), cmp.Compare(MergeName(b.GetName()), MergeName(a.GetName())))
	})
	return roles
}

// OnlyRoles returns, sorted, the roles of which a config must have one, if the selector lists them. Nearly every one does, and
// a fleet of many pools then need not hold each config against each pool.
func (s Selector) OnlyRoles() (roles []string, limited bool) {
	requirements, _ := s.configs.Requirements()
	for _, r := range requirements {
		if op := r.Operator(); r.Key() == RoleLabel && (op == selection.In || op == selection.Equals || op == selection.DoubleEquals) {
			return r.Values().List(), true
		}
	}
	return nil, false
}

// Selects reports whether the pool selects a config. For a generated one, and one with several roles, it also gives the role
// in which it is merged: of those that the pool selects, the one that is merged last.
func (s Selector) Selects(name string, configLabels map[string]string, poolSelector string) (role string, selected bool) {
	if !Generated(name) {
		roles := Roles(configLabels)
		if len(roles) == 0 || len(roles) == 1 && configLabels[RoleLabel] != "" {
			return "", s.configs.Matches(labels.Set(configLabels))
		}
		roles = slices.DeleteFunc(roles, func(role string) bool { return !s.SelectsAs(role, configLabels) })
		return LastRole(roles), len(roles) > 0
	}
	for _, pool := range s.roles() {
		if Matches(poolSelector, pool) {
			return pool.GetName(), true
		}
	}
	return "", false
}

// SelectsAs reports whether the pool selects a config for one of its roles.
func (s Selector) SelectsAs(role string, configLabels map[string]string) bool {
	return s.configs.Matches(labels.Merge(configLabels, labels.Set{RoleLabel: role}))
}

// Rank puts the worker role first in a merge, so that a custom pool overrides what it inherits.
func Rank(role string) int {
	if role == Worker {
		return 0
	}
	return 1
}

// MergeName is how the names start that MCO gives to the configs that it generates for a role.
func MergeName(role string) string { return "99-" + role + "-generated-" }
