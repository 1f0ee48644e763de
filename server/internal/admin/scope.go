package admin

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// Every call finds the pools and nodes that it names through this file. A confined caller gets the same answer for one that
// is another's as for one that does not exist.

// checkPool refuses a pool that is not the caller's, or does not exist.
func checkPool(ctx context.Context, f *fleet.Fleet, name string) error {
	if err := access.ScopeOf(ctx).CheckPool(name); err != nil {
		return err
	}
	if f.Head.Pools[name] == nil {
		return revise.NoPool(name)
	}
	return nil
}

// checkPoolFilter is checkPool for a name that may be empty.
func checkPoolFilter(ctx context.Context, f *fleet.Fleet, name string) error {
	if name == "" {
		return nil
	}
	return checkPool(ctx, f, name)
}

// findNode returns a node of the caller's.
func findNode(ctx context.Context, f *fleet.Fleet, name string) (*fleet.Node, error) {
	switch n, scope := f.Nodes[name], access.ScopeOf(ctx); {
	case n != nil && scope.Has(n.Pool):
		return n, nil
	case scope.Confined():
		return nil, scope.Refuse("node %.300q is not in a pool of yours", name)
	}
	return nil, status.Errorf(codes.NotFound, "there is no node %q; `lockstep get nodes` lists them", name)
}

// findNodeToChange is findNode for a transaction, which then fails if the node has left a confined caller's pools meanwhile.
func findNodeToChange(ctx context.Context, f *fleet.Fleet, tx *state.Tx, name string) (*fleet.Node, error) {
	if access.ScopeOf(ctx).Confined() {
		tx.RequireHead()
		tx.RequireNode(name)
	}
	return findNode(ctx, f, name)
}

// checkPlace refuses labels that put a machine in a pool that is not the caller's. Control-plane nodes wait for one another
// across all pools, so only those who have the master pool say which nodes those are. Before is nil for a machine that has yet to join.
func checkPlace(ctx context.Context, f *fleet.Fleet, before, after *record.Node) error {
	scope := access.ScopeOf(ctx)
	pool, _ := f.Head.Place(fleet.Labels(after))
	switch {
	case !scope.Has(pool) && before == nil:
		return scope.Refuse("a node that joins with this token is not in a pool of yours; give --label the labels that your pool selects")
	case !scope.Has(pool):
		return scope.Refuse("with these labels a node is not in a pool of yours")
	case !scope.Has(fleet.Master) && fleet.IsControlPlane(before) != fleet.IsControlPlane(after):
		return scope.Refuse("these labels change which nodes count as the control plane")
	}
	return nil
}

// operator returns the caller at work in a transaction.
func operator(ctx context.Context, f *fleet.Fleet, tx *state.Tx) operate.Operator {
	return operate.Operator{Name: actor(ctx), Scope: access.ScopeOf(ctx), Audience: audience(ctx), Fleet: f, Tx: tx}
}
