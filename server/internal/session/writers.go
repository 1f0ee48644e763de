package session

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// writerCount is enough writes at once to fill the store's groups.
const writerCount = 256

// writers commit on behalf of sessions, first come first served. When a whole fleet speaks at once, the rest of it waits
// here, where that takes no memory and keeps no grant or operator waiting. A writer waits only for etcd, never for a node.
type writers struct {
	state   *state.State
	jobs    chan func()
	running sync.WaitGroup
}

func startWriters(st *state.State) *writers {
	w := &writers{state: st, jobs: make(chan func())}
	for range writerCount {
		w.running.Go(func() {
			for job := range w.jobs {
				job()
			}
		})
	}
	return w
}

// stop must follow the last update.
func (w *writers) stop() {
	close(w.jobs)
	w.running.Wait()
}

// update is State.Update. A panic passes to the caller, where it ends one session and not the server.
func (w *writers) update(ctx context.Context, change func(*fleet.Fleet, *state.Tx) error) (err error) {
	var bug string
	done := make(chan struct{})
	job := func() {
		defer close(done)
		defer func() {
			if p := recover(); p != nil {
				bug = fmt.Sprintf("%v\n%s", p, debug.Stack())
			}
		}()
		err = w.state.Update(ctx, change)
	}
	select {
	case w.jobs <- job:
	case <-ctx.Done():
		return ctx.Err()
	}
	if <-done; bug != "" {
		panic(bug)
	}
	return err
}
