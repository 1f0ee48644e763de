package state

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// RestoreActor is who pauses pools and holds nodes after a restore. No user's name has a space.
const RestoreActor = "the restore"

// clockSlack allows for the clocks of two servers to differ.
const clockSlack = time.Minute

// Epoch is the record of backups and restores. In the zero value, that of a fleet with none, the record is nil.
type Epoch struct {
	*record.Epoch
	version int64
}

// Lost says whether the store may lack what happened at a time.
func (e Epoch) Lost(at time.Time) bool {
	return slices.ContainsFunc(e.GetGaps(), func(gap *record.Gap) bool {
		return at.After(gap.GetStartTime().AsTime().Add(-clockSlack)) && at.Before(gap.GetEndTime().AsTime().Add(clockSlack))
	})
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
				e.Gaps = append(e.GetGaps(), &record.Gap{StartTime: e.GetBackupTime(), EndTime: timestamppb.New(now)})
			})
			tx.Audit(RestoreActor, fmt.Sprintf("restore revision %d from the backup of %s, and pause every pool", f.Head.Number, taken.Format(time.RFC3339)))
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
	if p.GoBack = false; p.GetSteps() != nil {
		p.Steps.SoakTime, p.Steps.SoakTenure = nil, 0
	}
	return p
}

func unheard(old *record.Node) *record.Node {
	n := proto.CloneOf(old)
	restored := &record.Restored{Unheard: true, Hashes: n.GetRestored().GetHashes()}
	// A node that had moved on from an earlier backup has not caught up by being in this one.
	if n.GetCurrent() != nil && !Moved(n) {
		restored.Hashes = append(restored.Hashes, n.GetCurrent().GetHash())
	}
	if IsOpen(n.GetAttempt()) && n.GetRestored() == nil {
		restored.Hashes = append(restored.Hashes, n.GetAttempt().GetTarget().GetHash())
	}
	n.Restored, n.Session, n.Current, n.Report = restored, nil, nil, nil
	return n
}

// Retire records that a node's key no longer speaks for it. That keeps a restore from taking the node for one that joined
// after the backup.
func (tx *Tx) Retire(n *record.Node) {
	tx.put(retiredKey(n.GetKeyDigest()), &record.Retirement{Time: timestamppb.New(tx.Now), JoinTime: n.GetJoinTime()})
}

// RequireUnretired makes the transaction depend on a key not having been retired.
func (tx *Tx) RequireUnretired(key []byte) { tx.Require(store.Condition{Key: retiredKey(key)}) }

// Retired says whether a key has been retired.
func (s *State) Retired(ctx context.Context, key []byte) (bool, error) {
	item, err := s.store.Get(ctx, retiredKey(key))
	return item.Version != 0, err
}

func retiredKey(key []byte) string { return retiredPrefix + hex.EncodeToString(key) }

// spentRetirements returns the keys of those whose node can hold no certificate from a time that was lost.
func (s *State) spentRetirements(ctx context.Context, now time.Time) (doomed []string, err error) {
	var lostUntil time.Time
	synced := s.Read(ctx, func(f *Fleet) error {
		if gaps := f.Epoch.GetGaps(); len(gaps) > 0 {
			lostUntil = gaps[len(gaps)-1].GetEndTime().AsTime().Add(clockSlack)
		}
		return nil
	})
	keys, retirements, err := list[record.Retirement](ctx, s, retiredPrefix)
	for i, r := range retirements {
		if now.Sub(r.GetTime().AsTime()) > Afterlife && (r.GetJoinTime().AsTime().After(lostUntil) || now.Sub(lostUntil) > pki.Year) {
			doomed = append(doomed, keys[i])
		}
	}
	return doomed, errors.Join(synced, err)
}
