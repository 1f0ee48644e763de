package state

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/store"
)

// Replica is the mirrored records in memory, and the making of transactions on them. It talks to no store.
type Replica struct {
	load   func(ctx context.Context, digest string, into proto.Message) error
	sealer Sealer
	// sequence is the highest event sequence number that this server has seen or used.
	sequence atomic.Int64
	resets   atomic.Int64

	mu    sync.RWMutex
	fleet *fleet.Fleet
	// versions has the version of every mirrored key, for the conditions of transactions.
	versions map[string]int64
}

// NewReplica returns an empty one. Load reads a blob into a message.
func NewReplica(load func(ctx context.Context, digest string, into proto.Message) error, sealer Sealer) *Replica {
	return &Replica{load: load, sealer: sealer, fleet: fleet.New(), versions: map[string]int64{}}
}

// Edits are an update, decoded. Any replica can take them.
type Edits struct {
	reset bool
	each  []edit
}

// edit is the change of one key. The version of a deleted key is 0.
type edit struct {
	key     string
	version int64
	apply   func(*fleet.Fleet)
}

// Decode does all that can fail or be slow, so that readers never see half of an update.
func (r *Replica) Decode(ctx context.Context, update store.Update) (Edits, error) {
	edits := Edits{update.Reset, make([]edit, len(update.Items))}
	for i, item := range update.Items {
		apply, err := r.decode(ctx, item)
		if err != nil {
			return Edits{}, fmt.Errorf("%s: %w", item.Key, err)
		}
		edits.each[i] = edit{item.Key, item.Version, apply}
	}
	return edits, nil
}

// Apply takes in what has changed in the store.
func (r *Replica) Apply(edits Edits) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if edits.reset {
		last := r.fleet.Authorities // Handshakes need a CA even while the store is empty.
		r.fleet = fleet.New()
		r.fleet.Authorities = last
		clear(r.versions)
		r.resets.Add(1)
	}
	for _, edit := range edits.each {
		edit.apply(r.fleet)
		if edit.version == 0 {
			delete(r.versions, edit.key)
		} else {
			r.versions[edit.key] = edit.version
		}
	}
	r.fleet.Settle()
}

// Resets counts how often the whole mirror has been replaced. Each time, the store may have gone back to an earlier state.
func (r *Replica) Resets() int64 { return r.resets.Load() }

// Peek reads the mirror as it is. The Fleet must not be kept, though the records in it may: they never change.
func (r *Replica) Peek(read func(*fleet.Fleet)) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	read(r.fleet)
}

// Prepare returns the transaction that a change makes on the mirror as it is, or nil if it writes nothing.
func (r *Replica) Prepare(now time.Time, change func(*fleet.Fleet, *Tx) error) (txn *store.Txn, err error) {
	r.Peek(func(f *fleet.Fleet) {
		tx := &Tx{Now: now, fleet: f, replica: r}
		if err = change(f, tx); tx.history != nil {
			tx.put(historyKey, tx.history)
		}
		if err = cmp.Or(err, tx.err); err == nil && !tx.empty() {
			txn = &tx.txn
		}
	})
	return txn, err
}
