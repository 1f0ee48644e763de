// Package progress knows whether the daemon's work is moving. It is one for the whole process, as systemd's watchdog is.
package progress

import (
	"context"
	"sync/atomic"
	"time"
)

var (
	start = time.Now()
	last  atomic.Int64
	waits atomic.Int32
)

// Made notes that a piece of work has ended.
func Made() { last.Store(int64(time.Since(start))) }

type besideKey struct{}

// Beside returns a context for work beside the updater, which is no sign that the updater moves.
func Beside(ctx context.Context) context.Context { return context.WithValue(ctx, besideKey{}, true) }

// MadeIn is Made, unless the work is beside the updater.
func MadeIn(ctx context.Context) {
	if ctx.Value(besideKey{}) == nil {
		Made()
	}
}

// Awaiting notes a wait for something that is alive, such as a job, a program or a timer. That counts as progress until done
// is called. It no longer does once ctx has ended, since the wait should then be over.
func Awaiting(ctx context.Context) (done func()) {
	if ctx.Value(besideKey{}) != nil {
		return func() {}
	}
	waits.Add(1)
	end := func() {
		Made()
		waits.Add(-1)
	}
	stop := context.AfterFunc(ctx, end)
	return func() {
		if stop() {
			end()
		}
	}
}

// Idle says for how long there has been none.
func Idle() time.Duration {
	if waits.Load() > 0 {
		return 0
	}
	return time.Since(start) - time.Duration(last.Load())
}
