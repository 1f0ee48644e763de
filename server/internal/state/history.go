package state

import (
	"math/rand/v2"
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// So many changes, and so many removals of nodes, may be made on a store that went back in time before a node's proof no
// longer shows that.
const (
	keptIDs      = 256
	keptRemovals = 64
)

// Mark gives this change a place in the store's history, and returns its count.
func (tx *Tx) Mark() int64 {
	if tx.history == nil {
		old := tx.fleet.History
		ids := old.GetIds()
		tx.history = &record.History{
			Count:    old.GetCount() + 1,
			Ids:      append(slices.Clone(ids[max(len(ids)-keptIDs+1, 0):]), rand.Uint64()),
			Removals: slices.Clip(old.GetRemovals()), ForgottenRemoval: old.GetForgottenRemoval(),
		}
		tx.requireUnchanged(historyKey)
	}
	return tx.history.GetCount()
}

// MarkRevocation is Mark for a change that no node would otherwise hear of before its next heartbeat. Every node gets a
// proof of it at once.
func (tx *Tx) MarkRevocation() int64 {
	if !slices.Contains(tx.txn.Touch, revocationKey) {
		tx.txn.Touch = append(tx.txn.Touch, revocationKey)
	}
	return tx.Mark()
}

// markRemoval notes that a node's key no longer speaks for it, so that its proof is not taken for that of a lost join.
func (tx *Tx) markRemoval(key []byte) {
	removal := &record.Removal{Count: tx.MarkRevocation(), KeyDigest: key}
	h := tx.history
	if h.Removals = append(h.Removals, removal); len(h.Removals) > keptRemovals {
		h.ForgottenRemoval, h.Removals = h.Removals[0].GetCount(), h.Removals[1:]
	}
}

// Leap begins the history anew, at a count of at least floor, and returns that count.
func (tx *Tx) Leap(floor int64) int64 {
	count := max(tx.Mark(), floor)
	tx.history.Count, tx.history.Ids = count, []uint64{rand.Uint64()}
	return count
}
