// Package restore has the rules for a store that was restored from a backup: what the fleet takes for known afterwards,
// and how a node's first hello brings its record up to date. It reaches the store only through package state.
package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// Actor is who pauses pools and holds nodes after a restore. No user's name has a space.
const Actor = "the restore"

// BeginEpoch makes a restored store fit to serve, while nothing else uses it.
func BeginEpoch(ctx context.Context, st *store.Store, taken, now time.Time) error {
	return state.Rewrite(ctx, st, func(r *state.Replica) ([]*store.Txn, error) { return NextEpoch(r, taken, now) })
}

// NextEpoch returns the transactions that follow a restore. They pause every pool, and take nothing for known about a node until
// that has said hello.
func NextEpoch(r *state.Replica, taken, now time.Time) (txns []*store.Txn, err error) {
	var changes []func(*state.Tx)
	r.Peek(func(f *fleet.Fleet) {
		for _, pool := range slices.Sorted(maps.Keys(f.Head.Pools)) {
			changes = append(changes, func(tx *state.Tx) { tx.OverwriteProgress(pool, paused(f.Progress[pool])) })
		}
		for _, name := range slices.Sorted(maps.Keys(f.Nodes)) {
			changes = append(changes, func(tx *state.Tx) { tx.OverwriteNode(unheard(f.Nodes[name].Node)) })
		}
		changes = append(changes, func(tx *state.Tx) {
			tx.EditEpoch(func(e *record.Epoch) {
				e.Number, e.Revision, e.BackupTime = e.GetNumber()+1, f.Head.Number, timestamppb.New(taken)
				e.Gaps = append(f.Epoch.RecentGaps(now), &record.Gap{StartTime: e.GetBackupTime(), EndTime: timestamppb.New(now)})
			})
			tx.Audit(Actor, fmt.Sprintf("restore revision %d from the backup of %s, pause every pool and end rolling reboots",
				f.Head.Number, taken.Format(time.RFC3339)))
		})
	})
	for len(changes) > 0 && err == nil {
		var txn *store.Txn
		txn, err = r.Prepare(now, func(_ *fleet.Fleet, tx *state.Tx) error {
			for ; len(changes) > 0 && !tx.Full(); changes = changes[1:] {
				changes[0](tx)
			}
			return nil
		})
		txns = append(txns, txn)
	}
	return txns, err
}

func paused(old *record.Progress) *record.Progress {
	p := &record.Progress{}
	proto.Merge(p, old)
	p.PausedBy = cmp.Or(p.GetPausedBy(), Actor)
	p.GoBack = false
	// Nothing tells which nodes have rebooted since, or whether the rolling reboot was called off.
	p.Reboot, p.RebootTime = nil, nil
	if p.GetSteps() != nil {
		p.Steps.SoakTime, p.Steps.SoakTenure = nil, 0
		p.Steps.HealthRequest = 0
	}
	return p
}

func unheard(old *record.Node) *record.Node {
	n := proto.CloneOf(old)
	restored := &record.Restored{
		Unheard: true,
		Hashes:  n.GetRestored().GetHashes(),
		Ran:     cmp.Or(n.GetCurrent().GetHash(), n.GetRestored().GetRan()),
	}
	// A node that had moved on from an earlier backup has not caught up by being in this one.
	if n.GetCurrent() != nil && !fleet.Moved(n) {
		restored.Hashes = append(restored.Hashes, n.GetCurrent().GetHash())
	}
	if fleet.IsOpen(n.GetAttempt()) && n.GetRestored() == nil {
		restored.Hashes = append(restored.Hashes, n.GetAttempt().GetTarget().GetHash())
	}
	n.Restored, n.Session, n.Current, n.Report = restored, nil, nil, nil
	// The slots on record are out of date, so they are no reason to turn a process away.
	n.Process = nil
	return n
}
