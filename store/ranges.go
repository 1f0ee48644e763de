package store

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Range is the keys from From up to, but not including, To.
type Range struct {
	From, To string
	// Limit is the most keys to read, from the start of the range. 0 is all.
	Limit int
}

func (r Range) options() []clientv3.OpOption {
	return []clientv3.OpOption{clientv3.WithRange(keyPrefix + r.To), clientv3.WithLimit(int64(r.Limit))}
}

// Read reads up to MaxOps ranges, each in key order and no older than any commit that has returned. That takes one request,
// unless etcd is full. The caller keeps the ranges small, since they are in memory whole.
func (s *Store) Read(ctx context.Context, ranges ...Range) ([][]Item, error) {
	if len(ranges) > 1 && s.Full() == nil {
		// A full etcd 3.4 refuses even a transaction that only reads.
		if found, err := s.readTogether(ctx, ranges); !errors.Is(err, ErrFull) {
			return found, err
		}
	}
	found := make([][]Item, len(ranges))
	for i, r := range ranges {
		resp, err := s.get(ctx, keyPrefix+r.From, r.options()...)
		if err != nil {
			return nil, err
		}
		found[i] = itemsOf(resp.Kvs)
	}
	return found, nil
}

func (s *Store) readTogether(ctx context.Context, ranges []Range) ([][]Item, error) {
	gets := make([]clientv3.Op, len(ranges))
	for i, r := range ranges {
		gets[i] = clientv3.OpGet(keyPrefix+r.From, r.options()...)
	}
	resp, err := repeat(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.TxnResponse, error) {
		return etcd.Txn(ctx).Then(gets...).Commit()
	})
	if err != nil {
		return nil, fmt.Errorf("reading from etcd: %w", err)
	}
	found := make([][]Item, len(ranges))
	for i, answer := range resp.Responses {
		found[i] = itemsOf(answer.GetResponseRange().Kvs)
	}
	return found, nil
}

func itemsOf(kvs []*mvccpb.KeyValue) []Item {
	items := make([]Item, len(kvs))
	for i, kv := range kvs {
		items[i] = Item{Key: string(kv.Key[len(keyPrefix):]), Value: kv.Value, Version: kv.ModRevision}
	}
	return items
}
