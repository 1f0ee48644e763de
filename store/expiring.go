package store

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Expiry returns a lease that no one keeps alive. Any server may put keys under it. They are in no backup, and vanish after ttl
// even if every server has died.
func (s *Store) Expiry(ctx context.Context, ttl time.Duration) (lease int64, err error) {
	granted, err := request(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return etcd.Grant(ctx, int64(ttl/time.Second))
	})
	if err != nil {
		return 0, fmt.Errorf("getting a lease from etcd: %w", err)
	}
	return int64(granted.ID), nil
}

// Expire deletes the keys of such a lease now.
func (s *Store) Expire(ctx context.Context, lease int64) error {
	return s.revoke(ctx, clientv3.LeaseID(lease))
}
