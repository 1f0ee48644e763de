package revise

import (
	"context"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// BlockedByLabels returns why other labels would block a node whose templates and secrets are in order now, or "". Relabel
// returns its record with those.
func (r *Reviser) BlockedByLabels(ctx context.Context, relabel func(*fleet.Fleet) (*record.Node, error), audience view.Audience) (string, error) {
	var alone *fleet.Fleet
	var before, after *fleet.Node
	err := r.state.Read(ctx, func(f *fleet.Fleet) error {
		rec, err := relabel(f)
		if err != nil {
			return err
		}
		before, after = f.Nodes[rec.GetName()], &fleet.Node{Node: rec}
		after.Pool, _ = f.Head.PoolOf(fleet.Labels(rec))
		if f.Inputs(after) != nil && f.Want(after).GetHash() != f.Want(before).GetHash() {
			alone = f.CopyFor(before, after.Pool)
		}
		return nil
	})
	if alone == nil || err != nil {
		return "", err
	}
	found, err := r.blockersOf(ctx, alone, after)
	if len(found) == 0 || err != nil {
		return "", err
	}
	// A node that lacks two labels must be able to get one after the other.
	if had, err := r.blockersOf(ctx, alone, before); len(had) > 0 && before.Pool == after.Pool || err != nil {
		return "", err
	}
	why := found[0].Err.Error()
	if audience != view.Editors { // A template's error may quote its values.
		why = found[0].Err.Path + " cannot be made for it"
	}
	return "node " + after.GetName() + " would be blocked in pool " + after.Pool + ": " + why, nil
}

func (r *Reviser) blockersOf(ctx context.Context, f *fleet.Fleet, n *fleet.Node) ([]expand.Finding, error) {
	inputs, digest := f.Inputs(n), f.Head.Pools[n.Pool].GetTarget().GetSpec().GetDigest()
	if inputs == nil {
		return nil, nil
	}
	spec, expander := &pb.MachineSpec{}, r.newExpander(ctx, nil, false)
	if err := r.state.Load(ctx, digest, spec); err != nil {
		return nil, err
	}
	batch, err := expander.Batch(digest, spec)
	if err != nil {
		return nil, err
	}
	return blockers(expander, f, n, batch, inputs)
}
