package revise

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func (d *draft) deletedPools() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.base.Pools)), func(name string) bool { return d.pools[name] != nil })
}

// guardOrder refuses to delete a pool that another waits for. Force does not lift that: the other would either wait for
// ever or lose its safeguard unnoticed.
func (d *draft) guardOrder() error {
	for _, name := range d.deletedPools() {
		var waiting []string
		for other, pool := range d.pools {
			if slices.Contains(pool.GetSpec().GetRollout().GetAfter(), name) {
				waiting = append(waiting, other)
			}
		}
		if slices.Sort(waiting); len(waiting) > 0 {
			return status.Errorf(codes.FailedPrecondition, "this would delete pool %s, which is in spec.rollout.after of %s; "+
				"take it out there, and apply that first", name, text.Some(waiting, 5, ", "))
		}
	}
	return nil
}

// guardPools refuses to delete a pool that has nodes.
func (d *draft) guardPools(f *fleet.Fleet) error {
	for _, name := range d.deletedPools() {
		if n := len(f.Members(name)); n > 0 && !d.force {
			return status.Errorf(codes.FailedPrecondition, "this would delete pool %s, which has %s; move them with `lockstep node label`, "+
				"or pass --force to let them fall to the next pool that selects them", name, text.Count(n, "node"))
		}
		if d.scope.Confined() && !d.force {
			return status.Errorf(codes.FailedPrecondition, "this would delete pool %s, which only a user of every pool could bring back; "+
				"--force goes ahead", name)
		}
	}
	return nil
}

// guardCommit asks the guards again, in the transaction that swaps the head, since nodes may have moved meanwhile.
func (d *draft) guardCommit(f *fleet.Fleet, tx *state.Tx) error {
	if d.scope.Confined() {
		for _, name := range d.replaced() {
			tx.RequirePool(name)
		}
		if err := d.checkMoves(f); err != nil {
			return err
		}
	}
	if d.force {
		return nil
	}
	// A node that joins one of these at this very moment is noticed, for as many as a transaction has room for.
	deleted := d.deletedPools()
	for _, name := range deleted[:min(len(deleted), store.MaxOps-4)] {
		tx.RequirePool(name)
	}
	if found := d.surprises(f); found.HasErrors() {
		return &Refusal{found}
	}
	return d.guardPools(f)
}
