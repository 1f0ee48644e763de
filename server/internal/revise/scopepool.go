package revise

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// checkSpec refuses a change to a confined user's own pool that would take in what others add later. A selector that matches no
// machine or config of theirs today may do so tomorrow, when no one is asked. Was is nil for a new pool.
func (d *draft) checkSpec(was, is *pb.PoolSpec) error {
	name := is.GetName()
	if !narrows(is.GetNodeSelector(), was.GetNodeSelector()) {
		return d.scope.Refuse("the nodeSelector of pool %s would match machines that it does not match now, and you may only narrow it", name)
	}
	if !d.selectsNothingNew(is) {
		return d.scope.Refuse("the machineConfigSelector of pool %s would match configs that are not for your pools", name)
	}
	for key, value := range is.GetLabels() {
		if old, had := was.GetLabels()[key]; (!had || old != value) && d.labelsOthers(key, value) {
			return d.scope.Refuse("the label %s would give pool %s the KubeletConfigs and ContainerRuntimeConfigs of another", key, name)
		}
	}
	// Pools that "after" joins hold one another to the same versions of packages.
	for _, first := range is.GetRollout().GetAfter() {
		if !d.scope.Has(first) && !slices.Contains(was.GetRollout().GetAfter(), first) {
			return d.scope.Refuse("pool %s would come after %s, and share its versions of packages", name, first)
		}
	}
	return nil
}

// labelsOthers says whether a pool outside the scope has a label.
func (d *draft) labelsOthers(key, value string) bool {
	for name, pool := range d.base.Pools {
		if !d.scope.Has(name) && placement.Matches(key+"="+value, pool.GetSpec()) {
			return true
		}
	}
	name, names := strings.CutPrefix(key, placement.PoolLabelPrefix)
	return names && !d.scope.Has(name)
}

// selectsNothingNew says whether each config that a pool could select has the role of one of the user's pools, or is one that
// those pools would select already.
func (d *draft) selectsNothingNew(pool *pb.PoolSpec) bool {
	allowed := func(selector string) bool {
		return slices.ContainsFunc(d.scope, func(own string) bool {
			return narrows(selector, d.base.Pools[own].GetSpec().GetConfigSelector()) || narrows(selector, placement.RoleLabel+"="+own)
		})
	}
	selector, err := placement.For(pool, nil)
	if err != nil {
		return false
	}
	roles, limited := selector.OnlyRoles()
	if !limited {
		return allowed(pool.GetConfigSelector())
	}
	return !slices.ContainsFunc(roles, func(role string) bool {
		return !allowed(pool.GetConfigSelector() + "," + placement.RoleLabel + "=" + role)
	})
}

// narrows says whether a selector matches nothing that a wider one does not. In doubt it says no.
func narrows(selector, wider string) bool {
	if selector == "" || selector == wider {
		return true
	}
	have, err := labels.ParseToRequirements(selector)
	need, widerErr := labels.ParseToRequirements(wider)
	if err != nil || widerErr != nil || wider == "" {
		return false
	}
	for _, needed := range need {
		if !slices.ContainsFunc(have, func(r labels.Requirement) bool { return implies(r, needed) }) {
			return false
		}
	}
	return true
}

func implies(r, other labels.Requirement) bool {
	switch r.Operator() {
	case selection.In, selection.Equals, selection.DoubleEquals:
		return r.Key() == other.Key() && !slices.ContainsFunc(r.ValuesUnsorted(), func(value string) bool {
			return !other.Matches(labels.Set{r.Key(): value})
		})
	}
	return r.Equal(other)
}
