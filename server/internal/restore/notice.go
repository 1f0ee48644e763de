package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/store"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// countMargin is more changes than any other node can have heard of in a lost past, beyond what the first to come shows.
const countMargin = 1 << 20

// Epochs begins and finishes a server's epochs.
type Epochs struct {
	State *state.State
	// mu keeps a whole fleet that comes back at once from all doing the same work.
	mu sync.Mutex
}

func (e *Epochs) holds(condition func(*fleet.Fleet) bool) (holds bool) {
	e.State.Peek(func(f *fleet.Fleet) { holds = condition(f) })
	return holds
}

// Finish returns once the mirror has no epoch that is still beginning.
func (e *Epochs) Finish(ctx context.Context) error {
	for e.holds(func(f *fleet.Fleet) bool { return f.Epoch.GetBeginning() }) {
		e.mu.Lock()
		_, err := e.State.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error { Sweep(f, tx); return nil })
		e.mu.Unlock()
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}

// Notice begins an epoch if what a node shows proves that the store went back in time, and says whether it did.
func (e *Epochs) Notice(ctx context.Context, name string, nodeKey, shown []byte) (began bool, err error) {
	var proof *record.Proof
	for _, key := range e.State.Authorities().ProofKeys {
		proof = cmp.Or(proof, Signer(key).Open(nodeKey, shown))
	}
	lost := func(f *fleet.Fleet) bool { return Lost(f, name, nodeKey, proof) }
	if !e.holds(lost) {
		return false, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.holds(lost) {
		return false, nil
	}
	// The gap begins after the last thing that the store has from before the proof. Anything later was done on the old copy.
	audits, err := e.State.Audits(ctx)
	if err != nil {
		return false, err
	}
	var since time.Time
	for _, audit := range audits {
		if at := audit.GetTime().AsTime(); at.After(since) && !at.After(proof.GetTime().AsTime()) {
			since = at
		}
	}
	err = e.State.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		if began = lost(f); began {
			FromProof(f, tx, name, proof, since)
		}
		return nil
	})
	return began && err == nil, err
}

// FromProof begins an epoch on a node's word. The transaction commits only if the store itself lacks what the proof has.
func FromProof(f *fleet.Fleet, tx *state.Tx, name string, proof *record.Proof, since time.Time) {
	tx.RequireNode(name)
	until := tx.Now
	if signed := proof.GetTime().AsTime(); signed.After(until) { // A snapshot of a machine brings its clock back too.
		until = signed
	}
	begin(f, tx, since, until, proof.GetCount()+countMargin, func(*record.Epoch) {})
	tx.Audit(fleet.Restorer, fmt.Sprintf("node %s proves that the store went back in time, to revision %d: %s",
		name, f.Head.Number, consequences))
}
