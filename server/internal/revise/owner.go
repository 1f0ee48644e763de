package revise

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// own passes the given objects to an owner. With none they keep the one that they have, so that a fix by hand does not
// hide an object from its pipeline's prune.
func (d *draft) own(owner string) {
	pass := func(object, previous string, edited bool) string {
		switch {
		case previous == "" || previous == owner:
		case owner != "":
			d.warn(fmt.Sprintf("%s passes from the owner %q to %q; remove it from the files of %[2]q, whose next apply would take it back",
				object, previous, owner))
		case edited:
			d.warn(fmt.Sprintf("%s stays with the owner %q, whose next apply may change it back or prune it; make the change in that owner's files too",
				object, previous))
		}
		return cmp.Or(owner, previous)
	}
	for _, name := range slices.Sorted(maps.Keys(d.given)) {
		config := proto.CloneOf(d.configs[name])
		config.Owner = pass("config "+name, config.GetOwner(), !sameBody(config, d.baseConfigs[name]))
		d.configs[name] = config
	}
	if d.givenPolicy && d.disruption != nil {
		d.disruptionOwner = pass("policy "+policyName, d.disruptionOwner, !proto.Equal(d.disruption, d.base.Catalog.GetDisruption()))
	}
	for _, name := range slices.Sorted(maps.Keys(d.givenPools)) {
		pool := proto.CloneOf(d.pools[name])
		pool.Owner = pass("pool "+name, pool.GetOwner(), !proto.Equal(pool.GetSpec(), d.base.Pools[name].GetSpec()))
		d.pools[name] = pool
	}
}

// prune deletes an owner's objects that were not given. The owner did not make the built-in pools, so they only lose its changes.
func (d *draft) prune(owner string) error {
	d.pruning = true
	maps.DeleteFunc(d.configs, func(name string, c *record.Config) bool { return c.GetOwner() == owner && d.given[name] == nil })
	if d.disruptionOwner == owner && !d.givenPolicy {
		d.disruption, d.disruptionOwner = nil, ""
	}
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		switch {
		case d.pools[name].GetOwner() != owner || d.givenPools[name]:
		case slices.Contains(builtinPools, name):
			spec, err := builtinSpec(name)
			if err != nil {
				return err
			}
			d.putPool(spec)
			d.pools[name].Owner = ""
			d.warn("pool " + name + " is built in, so it goes back to its defaults and has no owner; `lockstep delete pool` deletes it")
		default:
			delete(d.pools, name)
		}
	}
	return nil
}

func (d *draft) warn(message string) {
	d.diagnostics = append(d.diagnostics, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_WARNING, Message: message})
}
