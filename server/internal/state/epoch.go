package state

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// RestoreActor is who pauses pools and holds nodes after a restore. No user's name has a space.
const RestoreActor = "the restore"

// Epoch is the record of backups and restores. In the zero value, that of a fleet with none, the record is nil.
type Epoch struct {
	*record.Epoch
	version int64
}

// EditEpoch changes the record of backups and restores.
func (tx *Tx) EditEpoch(edit func(*record.Epoch)) {
	rec := &record.Epoch{}
	proto.Merge(rec, tx.fleet.Epoch.Epoch)
	edit(rec)
	tx.Require(store.Condition{Key: epochKey, Version: tx.fleet.Epoch.version})
	tx.put(epochKey, rec)
}

// Stale says whether a pool's target dates from a restored backup, so that nodes may have moved on from it, and no operator
// has said that they are to go back.
func (f *Fleet) Stale(pool string) bool {
	return f.Epoch.GetNumber() > 0 && f.Head.Pools[pool].GetTargetRevision() <= f.Epoch.GetRevision() && !f.Progress[pool].GetGoBack()
}

// Moved says whether a node runs a config that it took after the restored backup was taken.
func Moved(n *record.Node) bool {
	return n.GetRestored() != nil && n.GetCurrent() != nil && !slices.Contains(n.GetRestored().GetHashes(), n.GetCurrent().GetHash())
}

// BeginEpoch makes a restored store fit to serve, while nothing else uses it.
func BeginEpoch(ctx context.Context, st *store.Store, taken, now time.Time) error {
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
	txns, err := s.NextEpoch(taken, now)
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

// NextEpoch returns the transactions that follow a restore. They pause every pool, and take nothing for known about a node until
// that has said hello.
func (r *Replica) NextEpoch(taken, now time.Time) (txns []*store.Txn, err error) {
	var changes []func(*Tx)
	r.Peek(func(f *Fleet) {
		for _, pool := range slices.Sorted(maps.Keys(f.Head.Pools)) {
			changes = append(changes, func(tx *Tx) { tx.put(progressPrefix+pool, paused(f.Progress[pool].Progress)) })
		}
		for _, name := range slices.Sorted(maps.Keys(f.Nodes)) {
			changes = append(changes, func(tx *Tx) { tx.put(nodePrefix+name, unheard(f.Nodes[name].Node)) })
		}
		changes = append(changes, func(tx *Tx) {
			tx.EditEpoch(func(e *record.Epoch) {
				e.Number, e.Revision, e.BackupTime = e.GetNumber()+1, f.Head.Number, timestamppb.New(taken)
				e.Gaps = append(f.Epoch.recentGaps(now), &record.Gap{StartTime: e.GetBackupTime(), EndTime: timestamppb.New(now)})
			})
			tx.Audit(RestoreActor, fmt.Sprintf("restore revision %d from the backup of %s, pause every pool and end rolling reboots", f.Head.Number, taken.Format(time.RFC3339)))
		})
	})
	for len(changes) > 0 && err == nil {
		var txn *store.Txn
		txn, err = r.Prepare(now, func(_ *Fleet, tx *Tx) error {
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
	if proto.Merge(p, old); p.GetPausedBy() == "" {
		p.PausedBy = RestoreActor
	}
	// Nothing tells which nodes have rebooted since, or whether the rolling reboot was called off.
	if p.GoBack, p.Reboot, p.RebootTime = false, nil, nil; p.GetSteps() != nil {
		p.Steps.SoakTime, p.Steps.SoakTenure = nil, 0
		p.Steps.HealthRequest = 0
	}
	return p
}

func unheard(old *record.Node) *record.Node {
	n := proto.CloneOf(old)
	restored := &record.Restored{Unheard: true, Hashes: n.GetRestored().GetHashes(), Ran: cmp.Or(n.GetCurrent().GetHash(), n.GetRestored().GetRan())}
	// A node that had moved on from an earlier backup has not caught up by being in this one.
	if n.GetCurrent() != nil && !Moved(n) {
		restored.Hashes = append(restored.Hashes, n.GetCurrent().GetHash())
	}
	if IsOpen(n.GetAttempt()) && n.GetRestored() == nil {
		restored.Hashes = append(restored.Hashes, n.GetAttempt().GetTarget().GetHash())
	}
	n.Restored, n.Session, n.Current, n.Report = restored, nil, nil, nil
	// The slots on record are out of date, so they are no reason to turn a process away.
	n.Process = nil
	return n
}
