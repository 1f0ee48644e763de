// Package leader is the work that only the elected server does: it commits the rollout core's grants, notes how
// far rollouts have come, and ends conflicts over nodes' identities. Every write is fenced, so a deposed leader that does
// not know it writes nothing.
package leader

import (
	"context"
	"errors"
	"log/slog"
	"time"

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

// Run leads until ctx ends.
func Run(ctx context.Context, st *state.State, fence store.Condition, log *slog.Logger) {
	began := time.Now()
	tenure := &Tenure{Fence: fence, Steady: func() time.Time { return began.Add(time.Since(began)).Round(0) }}
	for ctx.Err() == nil {
		changed := st.Changed()
		var pools []*record.Pool
		st.Peek(func(f *fleet.Fleet) { pools = f.Head.Catalog.GetPools() })
		var thinking, wake time.Duration
		tenure.behind = false
		// try commits one piece of the leader's work, which says how soon it is due again.
		try := func(what string, work func(*fleet.Fleet, *state.Tx) time.Duration) {
			_, err := st.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
				defer func() { thinking += time.Since(tx.Now) }()
				wake = Sooner(wake, work(f, tx))
				return nil
			})
			switch {
			case errors.Is(err, store.ErrConflict):
				// Also what a deposed leader gets until it learns that it is one, so it must not spin.
				thinking += 100 * time.Microsecond
			case errors.Is(err, store.ErrFull): // The store has said so, once.
				wake = Sooner(wake, time.Second)
			case err != nil && ctx.Err() == nil:
				log.Warn("cannot commit "+what, "error", err)
				wake = Sooner(wake, time.Second)
			}
		}
		for _, pool := range pools {
			name := pool.GetSpec().GetName()
			try("the grants of pool "+name, func(f *fleet.Fleet, tx *state.Tx) time.Duration {
				return tenure.Advance(f, tx, name)
			})
		}
		try("the end of a rollout's proven versions", tenure.EndPatches)
		try("the end of a conflict over a node's identity", tenure.EndConflicts)
		if err := tenure.RecordHalts(ctx, st); err != nil && ctx.Err() == nil {
			if wake = Sooner(wake, time.Second); !errors.Is(err, store.ErrFull) {
				log.Warn("cannot record the news of a halt", "error", err)
			}
		}
		var retry <-chan time.Time
		if wake > 0 {
			retry = time.After(wake)
		}
		rest := min(restFactor*thinking, longestRest)
		if tenure.behind {
			rest = min(thinking, rest)
		}
		sleep(ctx, time.After(rest), nil)
		sleep(ctx, retry, changed)
	}
}

func sleep(ctx context.Context, timer <-chan time.Time, signal <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-timer:
	case <-signal:
	}
}
