package fleet

import (
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

const (
	// readmitFor is how long after a restore a node that joined since the backup is let in by its certificate alone.
	readmitFor = 7 * 24 * time.Hour
	// clockSlack allows for the clocks of two servers to differ.
	clockSlack = time.Minute
)

// Epoch is the record of backups and restores. In the zero value, that of a fleet with none, the record is nil.
type Epoch struct{ *record.Epoch }

// RecentGaps returns what those restores lost after which nodes are still readmitted.
func (e Epoch) RecentGaps(now time.Time) []*record.Gap {
	return slices.DeleteFunc(slices.Clone(e.GetGaps()), func(gap *record.Gap) bool {
		return now.Sub(gap.GetEndTime().AsTime()) > readmitFor
	})
}

// Readmitting says whether a restore is so recent that nodes which are not on record may yet come back.
func (e Epoch) Readmitting(now time.Time) bool { return len(e.RecentGaps(now)) > 0 }

// Lost says whether such a restore may have lost what happened at a time.
func (e Epoch) Lost(at, now time.Time) bool {
	return slices.ContainsFunc(e.RecentGaps(now), func(gap *record.Gap) bool {
		return at.After(gap.GetStartTime().AsTime().Add(-clockSlack)) && at.Before(gap.GetEndTime().AsTime().Add(clockSlack))
	})
}

// Moved says whether a node runs a config that it took after the restored backup was taken. Secrets have a rule of their own.
func Moved(n *record.Node) bool {
	return n.GetRestored() != nil && n.GetCurrent() != nil &&
		!slices.ContainsFunc(n.GetRestored().GetHashes(), func(hash string) bool { return sameButForSecrets(hash, n.GetCurrent().GetHash()) })
}

// CaughtUp says whether a node of a pool is at rest after a restore, on a config that the store knows for its own or its
// want. Until then it keeps its record of the restore, and with that no target can take it backwards.
func (f *Fleet) CaughtUp(rec *record.Node, pool string) bool {
	return rec.GetRestored() != nil && !rec.GetRestored().GetUnheard() && rec.GetSlot() == nil &&
		(!Moved(rec) || sameButForSecrets(rec.GetCurrent().GetHash(), f.Want(&Node{Node: rec, Pool: pool}).GetHash()))
}
