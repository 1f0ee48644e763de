package state

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// KeptAttempts is how many attempts of a node stay on record besides its latest.
const KeptAttempts = 32

const (
	// fullBytes is half of what the store takes in one transaction.
	fullBytes = 512 << 10
	// fullRecords leaves room for the conditions on the fence, the head, the history, a pool's version and progress, and
	// the proven versions and their pages.
	fullRecords = store.MaxOps - 8
	// fullTouches leaves room for one more node that changes pool, and for the clock.
	fullTouches = store.MaxTouches - 3
)

// Tx collects the writes of one transaction. Each write depends on the version of the record that it replaces, and
// moves the version of every pool whose grants it bears on.
type Tx struct {
	Now time.Time

	fleet   *fleet.Fleet
	replica *Replica
	// history is set once the change has been marked in it.
	history *record.History
	txn     store.Txn
	size    int
	err     error
}

func (tx *Tx) empty() bool { return tx.Writes() == 0 }

// Full says whether a batch of records should end here, since the next might not fit.
func (tx *Tx) Full() bool {
	return tx.size > fullBytes || len(tx.txn.Put) >= fullRecords || len(tx.txn.Touch) >= fullTouches
}

// Require makes the transaction depend on a condition.
func (tx *Tx) Require(c store.Condition) {
	if !slices.Contains(tx.txn.If, c) {
		tx.txn.If = append(tx.txn.If, c)
	}
}

// RequirePool makes the transaction depend on all that a grant in the pool depends on.
func (tx *Tx) RequirePool(pool string) {
	tx.requireUnchanged(headKey)
	tx.requireUnchanged(versionPrefix + pool)
}

// RequireHead makes the transaction depend on there being no new revision.
func (tx *Tx) RequireHead() { tx.requireUnchanged(headKey) }

// RequireNode makes the transaction depend on a node's record, or on there being none.
func (tx *Tx) RequireNode(name string) { tx.requireUnchanged(nodePrefix + name) }

// RequireEpoch makes the transaction depend on the record of backups and restores.
func (tx *Tx) RequireEpoch() { tx.requireUnchanged(epochKey) }

// requireUnchanged makes the transaction depend on a key being as the mirror has it.
func (tx *Tx) requireUnchanged(key string) {
	tx.Require(store.Condition{Key: key, Version: tx.replica.versions[key]})
}

func (tx *Tx) bump(pools ...string) {
	for _, pool := range pools {
		if key := versionPrefix + pool; pool != "" && !slices.Contains(tx.txn.Touch, key) {
			tx.txn.Touch = append(tx.txn.Touch, key)
		}
	}
}

func (tx *Tx) put(key string, m proto.Message) {
	value, err := proto.Marshal(m)
	tx.err, tx.size = cmp.Or(tx.err, err), tx.size+len(value)
	tx.txn.Put = append(tx.txn.Put, store.Item{Key: key, Value: tx.replica.seal(key, value)})
}

func (tx *Tx) delete(key string) { tx.txn.Delete = append(tx.txn.Delete, key) }

// NewNode returns the record of a node that joins now.
func (tx *Tx) NewNode(name string, labels map[string]string, keyDigest []byte) *record.Node {
	rec := &record.Node{Name: name, Labels: labels, KeyDigest: keyDigest, JoinTime: timestamppb.New(tx.Now)}
	rec.NextArchive = FirstArchive(rec)
	return rec
}

// PutNode writes a node's record, which must be a copy of the mirror's or a new one.
func (tx *Tx) PutNode(rec *record.Node) {
	old := cmp.Or(tx.fleet.Nodes[rec.GetName()], &fleet.Node{})
	tx.requireUnchanged(nodePrefix + rec.GetName())
	pool := old.Pool
	if old.Node == nil || !fleet.SameLabels(old.Node, rec) {
		pool, _ = tx.fleet.Head.PoolOf(fleet.Labels(rec))
		tx.requireUnchanged(headKey)
		tx.bump(old.Pool, pool)
	}
	if tx.fleet.CaughtUp(rec, pool) {
		rec.Restored = nil
	}
	if old.GetSlot() == nil && rec.GetSlot() != nil {
		tx.bump(rec.GetSlot().GetPool(), old.Pool)
	}
	if fleet.BearsOnGrants(old.Node, rec) {
		tx.bump(old.Pool)
	}
	if old.Node != nil && !bytes.Equal(old.GetKeyDigest(), rec.GetKeyDigest()) {
		tx.delete(factsPrefix + rec.GetName()) // Another machine has taken the name over.
	}
	tx.put(nodePrefix+rec.GetName(), rec)
}

// DeleteNode removes a node and its own secrets. Its failures stay, and its events stay until they are collected.
func (tx *Tx) DeleteNode(n *fleet.Node, actor string) {
	tx.requireUnchanged(nodePrefix + n.GetName())
	tx.requireUnchanged(headKey)
	tx.bump(n.Pool)
	tx.delete(nodePrefix + n.GetName())
	tx.delete(inventoryPrefix + n.GetName())
	tx.delete(factsPrefix + n.GetName())
	tx.deleteFailureLogs(n.GetName())
	for _, name := range slices.Sorted(maps.Keys(tx.fleet.Secrets[fleet.Holder{Node: n.GetName()}])) {
		tx.deleteSecret(fleet.Holder{Node: n.GetName()}, name)
	}
	tx.RetireKey(n.Node)
	tx.RetireName(n.GetName())
	rec := proto.CloneOf(n.Node)
	if rec.GetAttempt() != nil {
		tx.Archive(rec, rec.GetAttempt())
	}
	tx.put(numbered(departedPrefix, n.GetName(), rec.GetNextArchive()), &record.Audit{Time: timestamppb.New(tx.Now), Actor: actor})
}

// Archive files one of a node's attempts away, and drops the oldest. The caller must write rec.
func (tx *Tx) Archive(rec *record.Node, attempt *record.Attempt) {
	tx.put(numbered(attemptPrefix, rec.GetName(), rec.GetNextArchive()), attempt)
	tx.delete(numbered(attemptPrefix, rec.GetName(), rec.GetNextArchive()-KeptAttempts))
	rec.NextArchive++
}

// Record adds a phase to an attempt.
func (tx *Tx) Record(attempt *record.Attempt, phase pb.Phase, message string) *record.Event {
	event := &record.Event{Phase: phase, Time: timestamppb.New(tx.Now), Sequence: tx.Sequence(), Message: message}
	attempt.Events = append(attempt.Events, event)
	return event
}

// Sequence is a hybrid clock: the time in microseconds, unless a known event is later. Effects so follow their
// causes although servers' clocks differ, and the order holds after the node with the latest event is deleted.
func (tx *Tx) Sequence() int64 {
	raise(&tx.replica.sequence, tx.Now.UnixMicro())
	return tx.replica.sequence.Add(1)
}

// raise makes n at least floor.
func raise(n *atomic.Int64, floor int64) {
	for old := n.Load(); old < floor && !n.CompareAndSwap(old, floor); {
		old = n.Load()
	}
}

// PutFailure latches a failure, or changes one.
func (tx *Tx) PutFailure(l fleet.Latch, node string, failure *record.Failure) {
	tx.requireUnchanged(failureKey(l, node))
	tx.bump(l.Pool)
	tx.put(failureKey(l, node), failure)
}

// DeleteFailure forgets a failure, if there is one.
func (tx *Tx) DeleteFailure(l fleet.Latch, node string) {
	if _, ok := tx.fleet.Failures[l][node]; ok {
		tx.requireUnchanged(failureKey(l, node))
		tx.bump(l.Pool)
		tx.delete(failureKey(l, node))
	}
}

// EditProgress changes a pool's record, and writes it if it then differs.
func (tx *Tx) EditProgress(pool string, edit func(*record.Progress)) bool {
	before := cmp.Or(tx.fleet.Progress[pool], &record.Progress{})
	after := proto.CloneOf(before)
	if edit(after); proto.Equal(before, after) {
		return false
	}
	tx.requireUnchanged(progressPrefix + pool)
	tx.bump(pool)
	tx.put(progressPrefix+pool, after)
	return true
}

// PutRevision makes a revision the head, in place of base.
func (tx *Tx) PutRevision(base *fleet.Head, revision *record.Revision) {
	tx.Require(store.Condition{Key: headKey, Version: base.Version})
	tx.put(headKey, revision)
	tx.put(revisionKey(revision.GetInfo().GetNumber()), revision)
}

// PutToken writes a join token that was read, or a new one.
func (tx *Tx) PutToken(t Token) {
	tx.RequireToken(t)
	tx.put(tokenPrefix+t.GetInfo().GetId(), t.Token)
}

// RequireToken makes the transaction depend on a token being as it was read.
func (tx *Tx) RequireToken(t Token) {
	tx.Require(store.Condition{Key: tokenPrefix + t.GetInfo().GetId(), Version: t.version})
}

// EditEpoch changes the record of backups and restores.
func (tx *Tx) EditEpoch(edit func(*record.Epoch)) {
	rec := &record.Epoch{}
	proto.Merge(rec, tx.fleet.Epoch.Epoch)
	edit(rec)
	tx.requireUnchanged(epochKey)
	tx.put(epochKey, rec)
}
