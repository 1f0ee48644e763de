package state

import (
	"context"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// Rewrite commits what change makes of a store that nothing else uses, and forgets the servers' addresses.
func Rewrite(ctx context.Context, st *store.Store, change func(*Replica) ([]*store.Txn, error)) error {
	s := New(st)
	items, err := st.List(ctx, mirrored)
	if err != nil {
		return err
	}
	edits, err := s.Decode(ctx, store.Update{Reset: true, Items: items})
	if err != nil {
		return err
	}
	s.Apply(edits)
	txns, err := change(s.Replica)
	if err != nil {
		return err
	}
	// Servers that are still there announce themselves again.
	addresses, err := st.List(ctx, addressPrefix)
	if err != nil {
		return err
	}
	for _, item := range addresses {
		txns = append(txns, &store.Txn{Delete: []string{item.Key}})
	}
	for _, txn := range txns {
		txn.Touch = []string{clockKey}
		if _, err := st.Commit(ctx, *txn); err != nil {
			return err
		}
	}
	return nil
}

// OverwriteNode writes a node's record with no condition. It is only for Rewrite.
func (tx *Tx) OverwriteNode(rec *record.Node) { tx.put(nodePrefix+rec.GetName(), rec) }

// OverwriteProgress writes a pool's record with no condition. It is only for Rewrite.
func (tx *Tx) OverwriteProgress(pool string, rec *record.Progress) { tx.put(progressPrefix+pool, rec) }
