package state

import (
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// PutFacts writes a node's facts, unless they are on record. They have a key of their own, so that no acknowledgement
// writes them again.
func (tx *Tx) PutFacts(n *fleet.Node, facts fleet.PackedFacts) {
	if facts == tx.fleet.PackedFacts(n) {
		return
	}
	key := factsPrefix + n.GetName()
	tx.RequireNode(n.GetName())
	tx.requireUnchanged(key)
	if facts == "" {
		tx.delete(key)
	} else {
		tx.put(key, &record.Facts{Lines: string(facts)})
	}
}
