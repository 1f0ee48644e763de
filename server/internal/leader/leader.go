// Package leader is the work that only the elected server does: it commits the rollout core's grants, and notes the
// targets that pools complete. Every write is fenced, so a deposed leader that does not know it writes nothing.
package leader

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// grantsAtOnce leaves room in a transaction for the fence, the head and the pool's version.
const grantsAtOnce = store.MaxOps - 3

// Run leads until ctx ends.
func Run(ctx context.Context, st *state.State, fence store.Condition, log *slog.Logger) {
	for ctx.Err() == nil {
		changed := st.Changed()
		var pools []*record.Pool
		st.Peek(func(f *state.Fleet) { pools = f.Head.Catalog.GetPools() })
		var thinking time.Duration
		var retry <-chan time.Time
		for _, pool := range pools {
			name := pool.GetSpec().GetName()
			_, err := st.Try(ctx, func(f *state.Fleet, tx *state.Tx) error {
				defer func() { thinking += time.Since(tx.Now) }()
				Advance(f, tx, name, fence)
				return nil
			})
			switch {
			case errors.Is(err, store.ErrConflict):
				// Also what a deposed leader gets until it learns that it is one, so it must not spin.
				thinking += time.Millisecond
			case err != nil && ctx.Err() == nil:
				log.Warn("cannot commit grants", "pool", name, "error", err)
				retry = time.After(time.Second)
			}
		}
		// In a large fleet every acknowledgement is a change, and deciding after each would starve them.
		sleep(ctx, time.After(2*thinking), nil)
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

// Advance puts a pool's next grants, or its completion, in a transaction.
func Advance(f *state.Fleet, tx *state.Tx, pool string, fence store.Condition) {
	if f.Head.Pools[pool] == nil {
		return
	}
	d := rollout.Decide(f.Rollout(pool), tx.Now)
	tx.Require(fence)
	tx.RequirePool(pool)
	if len(d.Forgiven) > 0 {
		tx.DeleteFailure(f.Latch(pool), d.Forgiven[0])
		return
	}
	if d.Reason == rollout.Complete {
		complete(f, tx, pool)
	}
	for _, name := range d.Grants[:min(len(d.Grants), grantsAtOnce)] {
		rec := proto.CloneOf(f.Nodes[name].Node)
		if rec.GetSlot() == nil {
			rec.Slot = &record.Slot{Pool: pool, Time: timestamppb.New(tx.Now)}
		}
		rec.Attempt.Pool, rec.Attempt.Target = pool, f.Target(pool)
		tx.Record(rec.GetAttempt(), phase.Granted, "")
		tx.PutNode(rec)
	}
}

func complete(f *state.Fleet, tx *state.Tx, pool string) {
	tx.EditProgress(pool, func(p *record.Progress) { p.Completed = f.Target(pool) })
}

// NoteCompleted records the targets that pools have completed. A new revision calls it first, since a completion that
// the leader had yet to note would otherwise be lost.
func NoteCompleted(ctx context.Context, st *state.State, pools []string) error {
	for some := range slices.Chunk(pools, store.MaxOps-1) {
		err := st.Update(ctx, func(f *state.Fleet, tx *state.Tx) error {
			for _, pool := range some {
				if rollout.Decide(f.Rollout(pool), tx.Now).Reason == rollout.Complete {
					complete(f, tx, pool)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
