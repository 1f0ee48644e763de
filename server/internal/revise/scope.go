package revise

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// A confined user's draft is judged by what it does, whichever call made it:
//
//   - every other pool stays as it is, and selects what it selected;
//   - no node enters or leaves the user's pools;
//   - the user's pools come to select nothing that they did not, now or later, but configs of their own.
//
// A viewer's plan is stored nowhere, so it may also try a change to what their pools share with others.

// reach says who selects the configs of one catalog.
type reach struct {
	// own has the configs that a pool in the scope selects, and shared those that another pool does.
	own, shared map[string]bool
	// others has what each of those other pools selects.
	others map[string]fleet.Inputs
	pools  []*pb.PoolSpec
}

func reachOf(catalog *record.Catalog, scope access.Scope) (reach, error) {
	selections := fleet.SelectionsOf(catalog)
	r := reach{own: map[string]bool{}, shared: map[string]bool{}, others: map[string]fleet.Inputs{}, pools: selections.Pools}
	for _, pool := range selections.Pools {
		selected, err := selections.Of(pool)
		if err != nil {
			return reach{}, err
		}
		names := r.own
		if !scope.Has(pool.GetName()) {
			names, r.others[pool.GetName()] = r.shared, selected
		}
		for _, config := range selected.Configs {
			names[config.GetName()] = true
		}
	}
	return r, nil
}

// Readable returns the configs that a scope's pools select.
func Readable(catalog *record.Catalog, scope access.Scope) ([]*record.Config, error) {
	if !scope.Confined() {
		return catalog.GetConfigs(), nil
	}
	r, err := reachOf(catalog, scope)
	return slices.DeleteFunc(slices.Clone(catalog.GetConfigs()), func(c *record.Config) bool { return !r.own[c.GetName()] }), err
}

// checkScope comes before rendering, whose errors would quote whatever the draft brings within reach.
func (d *draft) checkScope() error {
	if !d.scope.Confined() {
		return nil
	}
	before, err := reachOf(d.base.Catalog, d.scope)
	if err != nil {
		return err
	}
	after, err := reachOf(d.catalog(), d.scope)
	if err != nil {
		return err
	}
	for _, name := range union(d.baseConfigs, d.configs) {
		if err := d.checkConfig(name, before, after); err != nil {
			return err
		}
	}
	for _, name := range union(d.base.Pools, d.pools) {
		if err := d.checkPool(name); err != nil {
			return err
		}
	}
	switch stored := d.base.Catalog; {
	case d.viewer():
		return nil
	case !proto.Equal(d.disruption, stored.GetDisruption()) || d.disruptionOwner != stored.GetDisruptionOwner():
		return d.scope.Refuse("this changes the disruption policy, which holds for every pool; a config's on_change holds for yours alone")
	case !maps.EqualFunc(before.others, after.others, sameInputs):
		return d.scope.Refuse("this changes which configs another pool has")
	}
	return d.checkOwners(before)
}

func sameInputs(a, b fleet.Inputs) bool {
	return slices.EqualFunc(a.Configs, b.Configs, sameBody) && maps.Equal(a.Roles, b.Roles)
}

func (d *draft) checkConfig(name string, before, after reach) error {
	was, is := d.baseConfigs[name], d.configs[name]
	changed := !sameBody(was, is) || was.GetOwner() != is.GetOwner()
	foreign, shared := was != nil && !before.own[name], before.shared[name] || after.shared[name]
	switch {
	case foreign && d.given[name] != nil: // Also if it is unchanged, which would confirm a guess at its contents.
		return d.scope.Refuse("there is a config %s already, which no pool of yours selects; choose another name", name)
	case foreign && changed:
		return d.refuseForeign("a config that no pool of yours selects")
	case foreign && after.own[name]:
		return d.scope.Refuse("this makes your pool select a config that none of yours has now")
	case !changed:
		return nil
	case is != nil && !after.own[name] && d.given[name] == nil:
		return d.refuseForeign("a config that no pool of yours selects")
	case is != nil && !after.own[name] && placement.Generated(name):
		return d.scope.Refuse("the machineConfigPoolSelector of %s matches no pool of yours", name)
	case is != nil && !after.own[name]:
		return d.scope.Refuse("no pool of yours selects config %s; give it the role of one, in the file or with --pool", name)
	case d.viewer():
		return nil
	case shared && (d.restored || d.pruning) && d.given[name] == nil:
		return d.refuseForeign("a config that is also for a pool that is not yours")
	case shared && was == nil:
		return d.scope.Refuse("a pool that is not yours would select config %s too; give it a role that only your pools select", name)
	case shared:
		return d.scope.Refuse("config %s is also for a pool that is not yours; to override it, apply a config with a role that only your pools select", name)
	}
	// A role that no pool selects yet is that of a pool to come.
	for _, role := range placement.Roles(is.GetLabels()) {
		if !slices.ContainsFunc(after.pools, func(pool *pb.PoolSpec) bool {
			selector, err := placement.For(pool, nil)
			return err == nil && d.scope.Has(pool.GetName()) && selector.SelectsAs(role, is.GetLabels())
		}) {
			return d.scope.Refuse("config %s also has the role %s, which no pool of yours selects", name, role)
		}
	}
	return nil
}

// refuseForeign is for a change to an object that the caller did not give, and so may not know by name.
func (d *draft) refuseForeign(what string) error {
	switch {
	case d.restored:
		return d.scope.Refuse("this undo also takes back %s; `lockstep rollout undo CONFIG…` takes back yours alone", what)
	case d.pruning:
		return d.scope.Refuse("--prune would also delete %s, since it has the same owner", what)
	}
	return d.scope.Refuse("this changes %s", what)
}

func (d *draft) checkPool(name string) error {
	was, is := d.base.Pools[name], d.pools[name]
	switch {
	case d.scope.Has(name) && is == nil:
		return nil
	case d.scope.Has(name):
		return d.checkSpec(was.GetSpec(), is.GetSpec())
	case d.givenPools[name] && !d.pruning:
		return d.scope.CheckPool(name)
	case d.givenPools[name] || !proto.Equal(was, is):
		return d.refuseForeign("a pool that is not yours")
	}
	return nil
}

// checkOwners keeps a user's objects out of the prunes of others, which would then be refused, or delete them.
func (d *draft) checkOwners(before reach) error {
	foreign := map[string]bool{d.base.Catalog.GetDisruptionOwner(): true}
	for name, config := range d.baseConfigs {
		if !before.own[name] || before.shared[name] {
			foreign[config.GetOwner()] = true
		}
	}
	for name, pool := range d.base.Pools {
		if !d.scope.Has(name) {
			foreign[pool.GetOwner()] = true
		}
	}
	var given []string
	for name := range d.given {
		if owner := d.configs[name].GetOwner(); owner != d.baseConfigs[name].GetOwner() {
			given = append(given, owner)
		}
	}
	for name := range d.givenPools {
		if owner := d.pools[name].GetOwner(); owner != d.base.Pools[name].GetOwner() {
			given = append(given, owner)
		}
	}
	for _, owner := range given {
		if owner != "" && foreign[owner] {
			return d.scope.Refuse("the owner %q has objects that are not yours; choose another --owner", owner)
		}
	}
	return nil
}

// replaced returns the pools whose nodes the draft may place elsewhere.
func (d *draft) replaced() []string {
	return slices.DeleteFunc(union(d.base.Pools, d.pools), func(name string) bool {
		was, is := d.base.Pools[name], d.pools[name]
		return was.GetSpec().GetNodeSelector() == is.GetSpec().GetNodeSelector() && was.GetTakesControlPlane() == is.GetTakesControlPlane()
	})
}

// checkMoves refuses a draft by which a node enters or leaves the user's pools, or moves between others.
func (d *draft) checkMoves(f *fleet.Fleet) error {
	if !d.scope.Confined() || len(d.replaced()) == 0 {
		return nil
	}
	after, err := outline(d.catalog())
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(f.Nodes)) {
		n := f.Nodes[name]
		switch to, _ := after.Place(fleet.Labels(n.Node)); {
		case to == n.Pool:
		case !d.scope.Has(n.Pool):
			return d.scope.Refuse("this changes the pool of a node that is not yours")
		case !d.scope.Has(to):
			return d.scope.Refuse("this moves node %s out of your pools", name)
		}
	}
	return nil
}

// outline is a catalog's head without the values of its nodes, which are in the store.
func outline(catalog *record.Catalog) (*fleet.Head, error) {
	return fleet.NewHead(0, catalog, func(string, proto.Message) error { return nil })
}
