// Package leader is the work that only the elected server does: it commits the rollout core's grants, notes how
// far rollouts have come, and ends conflicts over nodes' identities. Every write is fenced, so a deposed leader that does
// not know it writes nothing.
package leader

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// In a large fleet every acknowledgement is a change, and deciding after each would starve them. So the leader rests for
// a multiple of the time that deciding took, and the slots that come free meanwhile share a transaction.
const (
	restFactor  = 50
	longestRest = 250 * time.Millisecond
)

// poolsAtOnce is how many pools' transactions may be on their way, so that a thousand pools do not wait for a thousand writes.
const poolsAtOnce = 32

// Run leads until ctx ends.
func Run(ctx context.Context, st *state.State, fence store.Condition, log *slog.Logger) {
	began := time.Now()
	tenure := &Tenure{Fence: fence, Steady: func() time.Time { return began.Add(time.Since(began)).Round(0) }}
	for ctx.Err() == nil {
		changed := st.Changed()
		var pools []*record.Pool
		st.Peek(func(f *fleet.Fleet) { pools = f.Head.Catalog.GetPools() })
		r := &round{state: st, log: log, writing: map[string]bool{}}
		r.commits.SetLimit(poolsAtOnce)
		tenure.behind = false
		for _, pool := range pools {
			name := pool.GetSpec().GetName()
			r.try(ctx, "the grants of pool "+name, func(f *fleet.Fleet, tx *state.Tx) time.Duration {
				return tenure.Advance(f, tx, name)
			})
		}
		r.wait()
		r.try(ctx, "the end of a rollout's proven versions", tenure.EndPatches)
		r.try(ctx, "the end of a conflict over a node's identity", tenure.EndConflicts)
		r.wait()
		r.note(ctx, "the news of a halt", tenure.RecordHalts(ctx, st))
		var retry <-chan time.Time
		if r.wake > 0 {
			retry = time.After(r.wake)
		}
		rest := min(restFactor*r.thinking, longestRest)
		if tenure.behind {
			rest = min(r.thinking, rest)
		}
		sleep(ctx, time.After(rest), nil)
		sleep(ctx, retry, changed)
	}
}

// round is one look at all of the leader's work. It decides one piece after another, and commits them side by side.
type round struct {
	state   *state.State
	log     *slog.Logger
	commits errgroup.Group
	// writing has the keys that the commits on their way write.
	writing map[string]bool

	mu sync.Mutex
	// thinking is how long the deciding took, and wake how soon the next round is due even if nothing changes.
	thinking, wake time.Duration
}

// try begins to commit one piece of work, which says how soon it is due again.
func (r *round) try(ctx context.Context, what string, work func(*fleet.Fleet, *state.Tx) time.Duration) {
	txn, err := r.state.Prepare(time.Now(), func(f *fleet.Fleet, tx *state.Tx) error {
		wake := work(f, tx)
		r.add(time.Since(tx.Now), wake)
		return nil
	})
	if r.note(ctx, what, err); txn == nil {
		return
	}
	// Pools share a few records, such as that of proven versions. Of those that change one side by side, all but one would fail.
	if slices.ContainsFunc(txn.If, func(c store.Condition) bool { return r.writing[c.Key] }) {
		r.wait()
		r.try(ctx, what, work)
		return
	}
	for _, item := range txn.Put {
		r.writing[item.Key] = true
	}
	for _, key := range txn.Delete {
		r.writing[key] = true
	}
	r.commits.Go(func() error {
		r.note(ctx, what, r.state.Commit(ctx, txn))
		return nil
	})
}

func (r *round) wait() {
	_ = r.commits.Wait() // Each commit notes its own error.
	clear(r.writing)
}

// note takes in how a piece of work ended.
func (r *round) note(ctx context.Context, what string, err error) {
	switch {
	case errors.Is(err, store.ErrConflict):
		// Also what a deposed leader gets until it learns that it is one, so it must not spin.
		r.add(100*time.Microsecond, 0)
	case errors.Is(err, store.ErrFull): // The store has said so, once.
		r.add(0, time.Second)
	case err != nil && ctx.Err() == nil:
		r.log.Warn("cannot commit "+what, "error", err)
		r.add(0, time.Second)
	}
}

func (r *round) add(thinking, wake time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.thinking, r.wake = r.thinking+thinking, Sooner(r.wake, wake)
}

func sleep(ctx context.Context, timer <-chan time.Time, signal <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-timer:
	case <-signal:
	}
}
