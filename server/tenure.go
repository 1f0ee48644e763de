package server

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/server/internal/notify"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	collectEvery = 5 * time.Minute
	// tightEvery is how soon after a new revision the leader looks whether etcd is short of room.
	tightEvery = 2 * time.Second
	retryEvery = 250 * time.Millisecond
)

// takeLease keeps trying while etcd is away. A full etcd gives out no lease, and the result is then nil: the server
// goes on without one, so that the store can be read and backed up.
func (s *server) takeLease(ctx context.Context) (*store.Lease, error) {
	for said := ""; ; {
		lease, err := s.state.TakeLease(ctx, s.id)
		if errors.Is(err, store.ErrFull) {
			return nil, nil
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, store.ErrFormat) || errors.Is(err, store.ErrResealed) {
			return lease, err
		}
		if err.Error() != said {
			said = err.Error()
			s.log.Warn("cannot write to etcd; nodes hold still until it is back", "error", err)
		}
		backoff.Sleep(ctx, retryEvery)
	}
}

// holdLease stands for election under one lease after another, until ctx ends. It begins with lease, which may be nil.
func (s *server) holdLease(ctx context.Context, lease *store.Lease) {
	for {
		if lease != nil {
			s.standForElection(ctx, lease)
		} else {
			s.awaitRoom(ctx)
		}
		var err error
		if lease, err = s.takeLease(ctx); err != nil {
			if ctx.Err() == nil {
				s.abort(err)
			}
			return
		}
	}
}

// standForElection returns when the lease or ctx has ended, and closes the lease.
func (s *server) standForElection(ctx context.Context, lease *store.Lease) {
	defer lease.Close()
	defer start(ctx, s.lead)()
	select {
	case <-ctx.Done():
	case <-lease.Done():
		s.log.Warn("lost the lease on etcd; this server's nodes will connect again")
	}
}

// awaitRoom waits until etcd is no longer full, or ctx ends.
func (s *server) awaitRoom(ctx context.Context) {
	for backoff.Sleep(ctx, retryEvery) {
		if s.store.Full() == nil {
			return
		}
	}
}

// lead waits to be elected, and then does the leader's work until ctx ends.
func (s *server) lead(ctx context.Context) {
	lock, err := s.state.Campaign(ctx)
	for ; err != nil; lock, err = s.state.Campaign(ctx) {
		if s.awaitRoom(ctx); ctx.Err() != nil {
			return
		}
	}
	s.leading.Store(true)
	defer s.leading.Store(false)
	s.log.Info("elected leader")
	defer start(ctx, s.collect)()
	defer start(ctx, s.migrate)()
	defer start(ctx, func(ctx context.Context) { notify.Deliver(ctx, s.state, lock.Fence(), s.log) })()
	if s.cluster != nil {
		defer start(ctx, func(ctx context.Context) { s.cluster.Follow(ctx, s.state, lock.Fence(), s.log) })()
	}
	leader.Run(ctx, s.state, lock.Fence(), s.log)
}

// migrate brings what an earlier release stored into this one's format.
func (s *server) migrate(ctx context.Context) {
	for err := s.state.SealOldRecords(ctx); err != nil && backoff.Sleep(ctx, time.Minute); err = s.state.SealOldRecords(ctx) {
		s.log.Warn("could not seal the records of an earlier release; trying again", "error", err)
	}
}

// collect deletes what is no longer kept, until ctx ends. While etcd is short of room, that is also done when the
// rollout of a new revision begins and ends, so that whoever deletes a config to make room need not wait for it.
func (s *server) collect(ctx context.Context) {
	type standing struct {
		revision int32
		settled  int
	}
	var seen standing
	for due := time.Now().Add(collectEvery); backoff.Sleep(ctx, tightEvery); {
		var now standing
		s.state.Peek(func(f *fleet.Fleet) {
			now.revision = f.Head.Number
			for _, pool := range f.Head.Catalog.GetPools() {
				if name := pool.GetSpec().GetName(); f.Progress[name].GetCompleted().GetHash() == f.Target(name).GetHash() {
					now.settled++
				}
			}
		})
		changed := now != seen
		seen = now
		if time.Now().Before(due) && (!changed || !s.reviser.Tight(ctx)) {
			continue
		}
		due = time.Now().Add(collectEvery)
		err := s.reviser.Collect(ctx, time.Now())
		if errors.Is(err, store.ErrConflict) {
			seen = standing{} // The apply that it gave way to may be one that is refused for lack of room.
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrFull) {
			s.log.Warn("cannot collect old revisions", "error", err)
		}
	}
}
