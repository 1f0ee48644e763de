package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrLeaseLost means that a lease ended, and its locks with it.
var ErrLeaseLost = errors.New("the lease on etcd was lost")

// Lease is one process's claim to be alive. Its key and its locks vanish when it ends.
type Lease struct {
	store  *Store
	id     clientv3.LeaseID
	cancel context.CancelFunc
	done   chan struct{}

	// turns holds a one-place channel for each lock, since etcd cannot tell this lease's callers apart.
	mu    sync.Mutex
	turns map[string]chan struct{}
}

// NewLease starts a lease and keeps it alive. While it lasts, key holds its ID in decimal. An earlier lease on the same
// key is taken for this process's former life, and ended at once.
func (s *Store) NewLease(ctx context.Context, key string, ttl time.Duration) (*Lease, error) {
	former, err := s.get(ctx, keyPrefix+key)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, kv := range former.Kvs {
		if _, err := s.client.Revoke(ctx, clientv3.LeaseID(kv.Lease)); err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return nil, fmt.Errorf("ending the former lease: %w", err)
		}
	}
	granted, err := s.client.Grant(ctx, int64(ttl/time.Second))
	if err != nil {
		return nil, fmt.Errorf("getting a lease from etcd: %w", err)
	}
	p := newPending(nil)
	p.add(clientv3.OpPut(keyPrefix+key, strconv.FormatInt(int64(granted.ID), 10), clientv3.WithLease(granted.ID)))
	if _, err := s.commitAlone(ctx, p); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(s.life)
	beats, err := s.client.KeepAlive(life, granted.ID)
	if err != nil {
		end()
		return nil, fmt.Errorf("keeping the lease alive: %w", err)
	}
	l := &Lease{store: s, id: granted.ID, cancel: end, done: make(chan struct{}), turns: map[string]chan struct{}{}}
	s.tasks.Go(func() {
		defer close(l.done)
		for alive := true; alive; {
			_, alive = <-beats
		}
	})
	return l, nil
}

// commitAlone keeps a write that names a lease out of any group, because an expired lease fails the whole request.
func (s *Store) commitAlone(ctx context.Context, p *pending) (int64, error) {
	s.write(ctx, &group{members: []*pending{p}})
	return p.revision, p.err
}

// ID identifies the lease.
func (l *Lease) ID() int64 { return int64(l.id) }

// Done is closed once the lease has ended, or can no longer be counted on.
func (l *Lease) Done() <-chan struct{} { return l.done }

// Close ends the lease. If etcd cannot be reached within a second, the lease is left to expire.
func (l *Lease) Close() {
	l.cancel()
	<-l.done
	ctx, cancel := context.WithTimeout(l.store.life, time.Second)
	defer cancel()
	_, _ = l.store.client.Revoke(ctx, l.id)
}

// Lock is sole ownership of a key. An election is a lock that its winner keeps.
type Lock struct {
	lease *Lease
	fence Condition
	turn  chan struct{}
}

// Lock waits until this caller alone, among all leases, holds key.
func (l *Lease) Lock(ctx context.Context, key string) (*Lock, error) {
	l.mu.Lock()
	if l.turns[key] == nil {
		l.turns[key] = make(chan struct{}, 1)
	}
	turn := l.turns[key]
	l.mu.Unlock()
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-l.done:
		return nil, ErrLeaseLost
	}
	for {
		p := newPending([]Condition{{Key: key}})
		p.add(clientv3.OpPut(keyPrefix+key, "", clientv3.WithLease(l.id)))
		// The caller's context is not used: a write whose outcome is unknown could leave the key held by no one.
		version, err := l.store.commitAlone(l.store.life, p)
		switch {
		case err == nil:
			return &Lock{lease: l, fence: Condition{Key: key, Version: version}, turn: turn}, nil
		case errors.Is(err, ErrConflict):
			err = l.awaitRelease(ctx, key)
		default:
			l.cancel()
		}
		if err != nil {
			<-turn
			return nil, err
		}
	}
}

// awaitRelease returns nil when the key may have become free.
func (l *Lease) awaitRelease(ctx context.Context, key string) error {
	held, err := l.store.get(ctx, keyPrefix+key)
	if err != nil || len(held.Kvs) == 0 {
		return err
	}
	watch, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	select {
	case <-l.store.client.Watch(watch, keyPrefix+key, clientv3.WithRev(held.Header.Revision+1)):
		return ctx.Err()
	case <-l.done:
		return ErrLeaseLost
	}
}

// Fence is a condition that holds only while the lock does. Put it in every transaction that the lock is for.
func (k *Lock) Fence() Condition { return k.fence }

// Unlock releases the lock. If etcd cannot be told, the whole lease is given up, so that the lock expires.
func (k *Lock) Unlock() {
	s := k.lease.store
	_, err := s.Commit(s.life, Txn{If: []Condition{k.fence}, Delete: []string{k.fence.Key}})
	if err != nil && !errors.Is(err, ErrConflict) {
		k.lease.cancel()
	}
	<-k.turn
}
