package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// takenSuffix names the key that is written each time a lock is taken. Taking it depends on that key, so a try whose
	// answer was lost cannot succeed long afterwards and leave the lock held by no one.
	takenSuffix = ".taken"
	// settleTries is how often a write to a lock is tried before the whole lease is given up, so that the lock expires.
	settleTries = 4
)

// errWatchBroke means that etcd refused or ended the watch on a lock, so that another try is due only after a pause.
var errWatchBroke = errors.New("the watch on a lock broke")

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
	case <-l.Done():
		return nil, ErrLeaseLost
	}
	for wait := leastWatchPause; ; {
		version, err := l.take(ctx, key)
		if version != 0 {
			return &Lock{lease: l, fence: Condition{Key: key, Version: version}, turn: turn}, nil
		}
		if errors.Is(err, errWatchBroke) && pause(ctx, wait) {
			wait = min(2*wait, longestWatchPause)
		} else if err != nil {
			<-turn
			return nil, err
		}
	}
}

// take returns the lock's version if this lease gets it. Otherwise it returns 0, once another try is worth making.
func (l *Lease) take(ctx context.Context, key string) (version int64, err error) {
	taken, err := l.store.Get(ctx, key+takenSuffix)
	if err != nil {
		return 0, err
	}
	held, err := l.store.get(ctx, keyPrefix+key)
	if err != nil {
		return 0, err
	}
	if len(held.Kvs) > 0 {
		return 0, l.awaitChange(ctx, key, held.Header.Revision)
	}
	// The caller's context is not used: a write whose outcome is unknown could leave the key held by no one.
	var full error
	err = l.settle(func() error {
		p := newPending([]Condition{{Key: key}, {Key: taken.Key, Version: taken.Version}})
		p.add(clientv3.OpPut(keyPrefix+key, "", clientv3.WithLease(l.id)))
		p.add(clientv3.OpPut(keyPrefix+taken.Key, ""))
		version, err = l.store.commitAlone(l.life, p)
		if errors.Is(err, ErrFull) {
			full = err
		} else if !errors.Is(err, ErrConflict) {
			return err
		}
		// The rival may be the try before this one, and etcd carries out the very write that makes it full.
		held, err := l.store.get(l.life, keyPrefix+key)
		if err == nil && len(held.Kvs) > 0 && held.Kvs[0].Lease == l.ID() {
			version = held.Kvs[0].ModRevision
		}
		return err
	})
	return version, cmp.Or(err, full)
}

// settle repeats a write until its outcome is known, and ends the lease if it cannot find out.
func (l *Lease) settle(write func() error) error {
	for try := 1; ; try++ {
		err := write()
		if err == nil {
			return nil
		}
		if try == settleTries || errors.Is(err, ErrFormat) || errors.Is(err, ErrResealed) || !pause(l.life, 250*time.Millisecond) {
			if l.life.Err() != nil {
				return ErrLeaseLost
			}
			l.cancel()
			return err
		}
	}
}

// awaitChange returns nil when the key may have changed since a revision.
func (l *Lease) awaitChange(ctx context.Context, key string, revision int64) error {
	etcd, watch, release, err := l.store.use(clientv3.WithRequireLeader(ctx))
	if err != nil {
		return err
	}
	defer release()
	defer context.AfterFunc(l.life, release)()
	changes, stop := l.store.watch(watch, etcd, keyPrefix+key, clientv3.WithRev(revision+1))
	defer stop()
	resp, open := <-changes
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case l.life.Err() != nil:
		return ErrLeaseLost
	case watch.Err() != nil, errors.Is(resp.Err(), rpctypes.ErrCompacted):
		return nil // The store has moved to another member, or the change may have been missed.
	case !open || resp.Err() != nil:
		return fmt.Errorf("%w: %w", errWatchBroke, cmp.Or(resp.Err(), errClosed))
	}
	return nil
}

// Fence is a condition that holds only while the lock does. Put it in every transaction that the lock is for.
func (k *Lock) Fence() Condition { return k.fence }

// Unlock releases the lock. If etcd cannot be told, the whole lease is given up, so that the lock expires.
func (k *Lock) Unlock() {
	_ = k.lease.settle(func() error {
		_, err := k.lease.store.Commit(k.lease.life, Txn{If: []Condition{k.fence}, Delete: []string{k.fence.Key}})
		if errors.Is(err, ErrConflict) {
			return nil
		}
		return err
	})
	<-k.turn
}
