package restore

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// CatchUp forgets the restore for the nodes whose configs a revision has brought back.
func CatchUp(ctx context.Context, st *state.State) error {
	for {
		wrote, err := st.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			Release(tx, f.Nodes, func(n *fleet.Node) bool { return f.CaughtUp(n.Node, n.Pool) })
			return nil
		})
		if !wrote || err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// Release forgets the restore for as many of the chosen nodes as one transaction holds, and returns their names.
func Release(tx *state.Tx, nodes map[string]*fleet.Node, chosen func(*fleet.Node) bool) (released []string) {
	var found []*fleet.Node
	for _, n := range nodes {
		if n.GetRestored() != nil && chosen(n) {
			found = append(found, n)
		}
	}
	slices.SortFunc(found, func(a, b *fleet.Node) int { return strings.Compare(a.GetName(), b.GetName()) })
	for _, n := range found {
		if tx.Full() {
			break
		}
		rec := n.Draft()
		rec.Restored = nil
		tx.PutNode(rec)
		released = append(released, n.GetName())
	}
	return released
}
