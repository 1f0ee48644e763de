package state

import (
	"context"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/store"
)

// Rewrite commits one change to a store that nothing else uses, and forgets the servers' addresses.
func Rewrite(ctx context.Context, st *store.Store, change func(*fleet.Fleet, *Tx) error) error {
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
	txn, err := s.Prepare(time.Now(), change)
	if err != nil {
		return err
	}
	// Servers that are still there announce themselves again.
	addresses, err := st.List(ctx, addressPrefix)
	if err != nil {
		return err
	}
	for _, item := range addresses {
		if _, err := st.Commit(ctx, store.Txn{Delete: []string{item.Key}}); err != nil {
			return err
		}
	}
	txn.Touch = append(txn.Touch, clockKey)
	_, err = st.Commit(ctx, *txn)
	return err
}
