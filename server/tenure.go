package server

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/store"
)

const collectEvery = 5 * time.Minute

// takeLease keeps trying while etcd refuses: a full one takes writes again once the store has compacted it.
func (s *server) takeLease(ctx context.Context) (*store.Lease, error) {
	for said := ""; ; {
		lease, err := s.state.TakeLease(ctx, s.id)
		if err == nil || ctx.Err() != nil || errors.Is(err, store.ErrFormat) {
			return lease, err
		}
		if err.Error() != said {
			said = err.Error()
			s.log.Warn("cannot write to etcd; nodes hold still until it is back", "error", err)
		}
		backoff.Sleep(ctx, 250*time.Millisecond)
	}
}

// holdLease stands for election under one lease after another, until ctx ends.
func (s *server) holdLease(ctx context.Context, lease *store.Lease) {
	for {
		stop := start(ctx, s.lead)
		select {
		case <-ctx.Done():
		case <-lease.Done():
			s.log.Warn("lost the lease on etcd; this server's nodes will connect again")
		}
		stop()
		lease.Close()
		var err error
		if lease, err = s.takeLease(ctx); err != nil {
			if ctx.Err() == nil {
				s.abort(err)
			}
			return
		}
	}
}

// lead waits to be elected, and then does the leader's work until ctx ends.
func (s *server) lead(ctx context.Context) {
	lock, err := s.state.Campaign(ctx)
	for ; err != nil; lock, err = s.state.Campaign(ctx) {
		if !backoff.Sleep(ctx, 250*time.Millisecond) {
			return
		}
	}
	s.leading.Store(true)
	defer s.leading.Store(false)
	s.log.Info("elected leader")
	defer start(ctx, func(ctx context.Context) {
		for backoff.Sleep(ctx, collectEvery) {
			if err := s.reviser.Collect(ctx, time.Now()); err != nil && ctx.Err() == nil {
				s.log.Warn("cannot collect old revisions", "error", err)
			}
		}
	})()
	if s.cluster != nil {
		defer start(ctx, func(ctx context.Context) { s.cluster.Follow(ctx, s.state, lock.Fence(), s.log) })()
	}
	leader.Run(ctx, s.state, lock.Fence(), s.log)
}
