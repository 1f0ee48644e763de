package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrLeaseLost means that a lease ended, and its locks with it.
var ErrLeaseLost = errors.New("the lease on etcd was lost")

// Lease is one process's claim to be alive. Its key and its locks vanish when it ends.
type Lease struct {
	store  *Store
	id     clientv3.LeaseID
	life   context.Context
	cancel context.CancelFunc

	// turns holds a one-place channel for each lock, since etcd cannot tell this lease's callers apart.
	mu    sync.Mutex
	turns map[string]chan struct{}
}

// NewLease starts a lease and keeps it alive. While it lasts, key holds its ID in decimal. An earlier lease on the same
// key is taken for this process's former life, and ended at once.
func (s *Store) NewLease(ctx context.Context, key string, ttl time.Duration) (*Lease, error) {
	former, err := s.get(ctx, keyPrefix+key)
	if err == nil {
		err = s.revokeEach(ctx, former.Kvs)
	}
	if err != nil {
		return nil, err
	}
	granted, err := request(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return etcd.Grant(ctx, int64(ttl/time.Second))
	})
	if err != nil {
		return nil, fmt.Errorf("getting a lease from etcd: %w", err)
	}
	// Without the condition, an earlier try that etcd carries out late would take the key from this lease.
	p := newPending([]Condition{{Key: key}})
	p.add(clientv3.OpPut(keyPrefix+key, strconv.FormatInt(int64(granted.ID), 10), clientv3.WithLease(granted.ID)))
	if _, err := s.commitAlone(ctx, p); err != nil {
		return nil, err
	}
	l := &Lease{store: s, id: granted.ID, turns: map[string]chan struct{}{}}
	l.life, l.cancel = context.WithCancel(s.life)
	s.tasks.Go(func() { l.keepAlive(ttl) })
	return l, nil
}

// revokeUpTo ends the leases on those keys with a prefix that have not been written since a revision. With 0, it ends all.
func (s *Store) revokeUpTo(ctx context.Context, prefix string, revision int64) error {
	held, err := s.get(ctx, keyPrefix+prefix, clientv3.WithPrefix(), clientv3.WithMaxModRev(revision))
	if err != nil {
		return err
	}
	return s.revokeEach(ctx, held.Kvs)
}

func (s *Store) revokeEach(ctx context.Context, keys []*mvccpb.KeyValue) error {
	for _, kv := range keys {
		if err := s.revoke(ctx, clientv3.LeaseID(kv.Lease)); err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return fmt.Errorf("ending a former lease: %w", err)
		}
	}
	return nil
}

func (s *Store) revoke(ctx context.Context, id clientv3.LeaseID) error {
	_, err := repeat(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.LeaseRevokeResponse, error) {
		return etcd.Revoke(ctx, id)
	})
	return err
}

// commitAlone keeps a write that names a lease out of any group, because an expired lease fails the whole request.
func (s *Store) commitAlone(ctx context.Context, p *pending) (int64, error) {
	g := group{written: map[string]bool{}, touched: map[string]bool{}}
	g.admit(p)
	s.write(ctx, &g)
	return p.revision, p.err
}

// ID identifies the lease.
func (l *Lease) ID() int64 { return int64(l.id) }

// Done is closed once the lease has ended, or can no longer be counted on.
func (l *Lease) Done() <-chan struct{} { return l.life.Done() }

// Close ends the lease. If etcd cannot be reached within a second, the lease is left to expire.
func (l *Lease) Close() {
	l.cancel()
	ctx, cancel := context.WithTimeout(l.store.life, time.Second)
	defer cancel()
	_ = l.store.revoke(ctx, l.id)
}
