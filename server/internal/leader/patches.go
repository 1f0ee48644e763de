package leader

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// EndPatches ends the proven versions that only failed or whose rollouts are over, and the patch of a pool that was deleted,
// which a new pool of that name must not inherit.
func (t *Tenure) EndPatches(f *fleet.Fleet, tx *state.Tx) time.Duration {
	tx.Require(t.Fence)
	if standing := f.Standing(); standing != f.Versions {
		tx.RequireHead()
		tx.PutVersions(standing)
	}
	for _, pool := range slices.Sorted(maps.Keys(f.Progress)) {
		if f.Head.Pools[pool] == nil && f.Progress[pool].GetPatch() != nil && !tx.Full() {
			tx.RequirePool(pool)
			tx.EditProgress(pool, fleet.EndTask)
		}
	}
	return 0
}
