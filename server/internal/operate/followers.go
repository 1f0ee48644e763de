package operate

import (
	"cmp"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// KeepOthersWaiting comes with a change to a pool's target or nodes. If the pool has failed, it may then finish without what it
// failed on, which the pools after it would take. A confined user cannot judge that for another's pool, so that one is paused.
func (o Operator) KeepOthersWaiting(pool string) {
	for _, later := range o.Fleet.WaitingOnFailure(pool) {
		if !o.Scope.Has(later) {
			o.edit(later, "pause pool "+later+", which waited for the failed pool "+pool, func(p *record.Progress) {
				p.PausedBy = cmp.Or(p.GetPausedBy(), "a failure in pool "+pool)
			})
		}
	}
}
