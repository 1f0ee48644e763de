package state

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/store"
)

// Replica is the mirrored records in memory, and the making of transactions on them. It talks to no store.
type Replica struct {
	load func(ctx context.Context, digest string, into proto.Message) error
	// sequence is the highest event sequence number that this server has seen or used.
	sequence atomic.Int64
	drafts   drafts

	mu    sync.RWMutex
	fleet *Fleet
}

// NewReplica returns an empty one. Load reads a blob into a message.
func NewReplica(load func(ctx context.Context, digest string, into proto.Message) error) *Replica {
	return &Replica{load: load, fleet: newFleet()}
}

// Edits are an update, decoded. Any replica can take them.
type Edits struct {
	reset bool
	each  []func(*Fleet)
}

// Decode does all that can fail or be slow, so that readers never see half of an update.
func (r *Replica) Decode(ctx context.Context, update store.Update) (Edits, error) {
	edits := Edits{update.Reset, make([]func(*Fleet), len(update.Items))}
	for i, item := range update.Items {
		var err error
		if edits.each[i], err = r.decode(ctx, item); err != nil {
			return Edits{}, fmt.Errorf("%s: %w", item.Key, err)
		}
	}
	return edits, nil
}

// Apply takes in what has changed in the store.
func (r *Replica) Apply(edits Edits) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if edits.reset {
		r.fleet = newFleet()
	}
	for _, edit := range edits.each {
		edit(r.fleet)
	}
	if r.fleet.rosters == nil {
		r.fleet.makeRosters()
	}
}

// Peek reads the mirror as it is. The Fleet must not be kept, though the records in it may: they never change.
func (r *Replica) Peek(read func(*Fleet)) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	read(r.fleet)
}

// Prepare returns the transaction that a change makes on the mirror as it is, or nil if it writes nothing.
func (r *Replica) Prepare(now time.Time, change func(*Fleet, *Tx) error) (txn *store.Txn, err error) {
	r.Peek(func(f *Fleet) {
		tx := &Tx{Now: now, fleet: f, sequence: &r.sequence, drafts: &r.drafts}
		err = change(f, tx)
		if err = cmp.Or(err, tx.err); err == nil && !tx.empty() {
			txn = &tx.txn
		}
	})
	return txn, err
}
