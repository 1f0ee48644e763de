package simulation

import (
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// checkRoster holds the nodes that the mirror keeps ready for the rollout core against a recount from the records.
func (r *run) checkRoster(f *fleet.Fleet, pool string) {
	var recount []*rollout.Node
	for _, n := range f.Nodes {
		if n.Pool == pool {
			recount = append(recount, new(f.RolloutNode(n, pool)))
		}
	}
	slices.SortFunc(recount, rollout.Compare)
	if kept := f.Rollout(pool, time.Time{}).Nodes; !slices.EqualFunc(kept, recount, func(a, b *rollout.Node) bool { return *a == *b }) {
		r.Violatef("the roster of %s differs from its records", pool)
	}
}
