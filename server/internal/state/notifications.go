package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// PutReceiver writes a receiver's record.
func (tx *Tx) PutReceiver(r *record.Receiver) {
	key := receiverPrefix + r.GetInfo().GetName()
	tx.requireUnchanged(key)
	tx.put(key, r)
}

// DeleteReceiver removes a receiver. Its queue may be too long for one transaction, and is left to the leader.
func (tx *Tx) DeleteReceiver(name string) {
	tx.requireUnchanged(receiverPrefix + name)
	tx.delete(receiverPrefix + name)
}

// PutAnnounced writes what has been told of a pool. Of two servers that have seen the same news, only one commits.
func (tx *Tx) PutAnnounced(pool string, a *record.Announced) {
	tx.requireUnchanged(announcedPrefix + pool)
	tx.put(announcedPrefix+pool, a)
}

// Enqueue puts a notification at the end of a receiver's queue.
func (tx *Tx) Enqueue(receiverID string, n *record.Notification) {
	tx.put(fmt.Sprintf("%s%s/%020d-%s", queuePrefix, receiverID, tx.Sequence(), n.GetId()), n)
}

// Dequeue takes a notification out of a receiver's queue.
func (tx *Tx) Dequeue(receiverID string, q fleet.Queued) {
	tx.delete(queuePrefix + receiverID + "/" + q.Place)
}

// Writes counts the records that the transaction puts or deletes so far.
func (tx *Tx) Writes() int { return len(tx.txn.Put) + len(tx.txn.Delete) }

func (r *Replica) decodeQueued(name string, item store.Item) (func(*fleet.Fleet), error) {
	receiverID, place, _ := strings.Cut(name, "/")
	digits, _, _ := strings.Cut(place, "-")
	sequence, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return nil, err
	}
	raise(&r.sequence, sequence)
	n, err := unmarshal[record.Notification](r, item)
	return func(f *fleet.Fleet) {
		f.Notifications.SetQueued(receiverID, fleet.Queued{Notification: n, Place: place})
	}, err
}

// WatchQueues returns a channel that gets a value whenever a receiver or a queue may have changed.
func (s *State) WatchQueues() (changed <-chan struct{}, stop func()) { return s.WatchNode(queuePrefix) }

func changedQueues(update store.Update) []string {
	if slices.ContainsFunc(update.Items, func(item store.Item) bool {
		return strings.HasPrefix(item.Key, queuePrefix) || strings.HasPrefix(item.Key, receiverPrefix)
	}) {
		return []string{queuePrefix}
	}
	return nil
}

// recordNewsBefore lets RecordNews commit all that it has if a transaction is a person's, or a pool's news if it moves that
// pool's rollout on. Those can end a halt, or wipe out the trace of a finished patch, before any leader has looked.
func (s *State) recordNewsBefore(ctx context.Context, txn *store.Txn) error {
	if s.RecordNews == nil {
		return nil
	}
	var pools []string
	for _, item := range txn.Put {
		if item.Key == historyKey {
			return s.RecordNews(ctx, s)
		}
		if pool, ok := strings.CutPrefix(item.Key, progressPrefix); ok {
			pools = append(pools, pool)
		}
	}
	if len(pools) == 0 {
		return nil
	}
	return s.RecordNews(ctx, s, pools...)
}

// Exhaust commits what work puts in one transaction after another, until it puts nothing.
func (s *State) Exhaust(ctx context.Context, work func(*fleet.Fleet, *Tx)) error {
	for {
		wrote, err := s.Try(ctx, func(f *fleet.Fleet, tx *Tx) error { work(f, tx); return nil })
		if !wrote || err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
