package state

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// catchUpTimeout bounds the wait for the mirror.
const catchUpTimeout = 10 * time.Second

type waiter struct {
	revision int64
	reached  chan struct{}
}

// reading is one look at the store's clock, which all share who asked before it began.
type reading struct {
	done    chan struct{}
	version int64
	err     error
}

// Sync waits until the mirror has every change that any server had committed when the call began.
func (s *State) Sync(ctx context.Context) error {
	s.signals.Lock()
	if s.nextReading == nil {
		s.nextReading = &reading{done: make(chan struct{})}
		s.asked <- struct{}{}
	}
	r := s.nextReading
	s.signals.Unlock()
	select {
	case <-r.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.err != nil {
		return r.err
	}
	return s.await(ctx, max(r.version, 1))
}

// readClock serves Sync until ctx ends. When a whole fleet connects at once, that costs etcd a few reads.
func (s *State) readClock(ctx context.Context) {
	for {
		select {
		case <-s.asked:
		case <-ctx.Done():
			return
		}
		s.signals.Lock()
		r, reread := s.nextReading, s.reread
		s.nextReading = nil
		s.signals.Unlock()
		var seen int64
		s.Peek(func(*fleet.Fleet) { seen = s.versions[clockKey] })
		clock, err := s.store.Get(ctx, clockKey)
		if err == nil && clock.Version < seen && reread != nil {
			// The watch waits for a revision that such an etcd may not reach for days.
			reread()
			err = errors.New("etcd has gone back to an earlier state, which this server is reading")
		}
		r.version, r.err = clock.Version, err
		if close(r.done); len(s.asked) > 0 {
			time.Sleep(s.linger())
		}
	}
}

// linger is how long requests to etcd wait for each other. Much of what one costs a cluster of members is the same whatever it
// holds, and the several servers of a large fleet would otherwise send as many as they can.
func (s *State) linger() (wait time.Duration) {
	s.Peek(func(f *fleet.Fleet) {
		if wire.Spread(len(f.Nodes)) > 0 && len(f.LiveServers()) > 1 {
			wait = 50 * time.Millisecond
		}
	})
	return wait
}

func (s *State) await(ctx context.Context, revision int64) error {
	s.signals.Lock()
	if s.revision >= revision {
		s.signals.Unlock()
		return nil
	}
	reached := make(chan struct{})
	s.waiters = append(s.waiters, waiter{revision, reached})
	s.signals.Unlock()
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(catchUpTimeout):
		return errors.New("this server's watch on etcd has fallen behind")
	}
}
