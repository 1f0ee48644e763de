package leader

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	"github.com/lockstep-fleet/lockstep/server/internal/clones"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// sighting is a sign of a second machine, and when this leader first saw it on record.
type sighting struct {
	number int64
	seen   time.Time
}

// EndConflicts ends the conflicts over nodes' identities in which one machine has fallen silent. It returns how soon it
// must be called again, where 0 is never. Each leader times the silence anew, since no machine could speak while there
// was no server.
func (t *Tenure) EndConflicts(f *fleet.Fleet, tx *state.Tx) (wake time.Duration) {
	conflicted, now := f.Conflicted(), t.Steady()
	earlier := t.sightings
	t.sightings = make(map[string]sighting, len(conflicted))
	for _, name := range slices.Sorted(maps.Keys(conflicted)) {
		n := conflicted[name]
		last := earlier[name]
		if number := n.GetConflict().GetSighting(); number != last.number {
			last = sighting{number, now}
		}
		t.sightings[name] = last
		if left := wire.ConflictQuiet - now.Sub(last.seen); left > 0 {
			wake = Sooner(wake, left)
		} else if !tx.Full() {
			tx.Require(t.Fence)
			rec := n.Draft()
			clones.Quiet(rec)
			tx.PutNode(rec)
		}
	}
	return wake
}
