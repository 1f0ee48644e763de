package store

import (
	"bytes"
	"context"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// batch makes writes in order, as many to a transaction as fit.
type batch struct {
	target *Store
	// before is called with the size of each transaction.
	before func(size int) error
	next   pending
}

func (b *batch) add(ctx context.Context, op clientv3.Op) error {
	if len(b.next.ops) == MaxOps || b.next.size+len(op.KeyBytes())+len(op.ValueBytes()) > groupBytes {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.next.add(op)
	return nil
}

func (b *batch) flush(ctx context.Context) error {
	p := newPending(nil)
	p.ops, p.size, b.next = b.next.ops, b.next.size, pending{}
	if len(p.ops) == 0 {
		return nil
	}
	if err := b.before(p.size); err != nil {
		return err
	}
	_, err := b.target.commitAlone(ctx, p)
	return err
}

// convertAll writes all that the store holds to a batch, sealed with the new key. It needs no conditions: since the mark,
// no one writes but those who make the same change.
func (r *resealer) convertAll(ctx context.Context, out *batch) error {
	var items []Item
	_, err := r.store.scan(ctx, keyPrefix, 0, func(kv *mvccpb.KeyValue) {
		if kv.Lease == 0 {
			items = append(items, Item{Key: string(kv.Key[len(keyPrefix):]), Value: kv.Value, Version: kv.ModRevision})
		}
	})
	if err != nil {
		return err
	}
	for _, item := range items {
		value, err := r.Convert(item, r.from, r.to)
		if err == nil && (out.target != r.store || !bytes.Equal(value, item.Value)) {
			err = out.add(ctx, clientv3.OpPut(keyPrefix+item.Key, string(value)))
		}
		if err != nil {
			return err
		}
	}
	names, _, err := r.listBlobs(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := r.convertBlob(ctx, name, out); err != nil {
			return err
		}
	}
	return out.flush(ctx)
}

// listBlobs returns the blobs' names, and about how many bytes the largest has.
func (r *resealer) listBlobs(ctx context.Context) (names []string, largest int64, err error) {
	var size int64
	_, err = r.store.scan(ctx, blobPrefix, 0, func(kv *mvccpb.KeyValue) {
		name, _, _ := strings.Cut(string(kv.Key[len(blobPrefix):]), "/")
		if len(names) == 0 || names[len(names)-1] != name {
			names, size = append(names, name), 0
		}
		size += chunkSize
		largest = max(largest, size)
	}, clientv3.WithKeysOnly())
	return names, largest, err
}

// convertBlob writes a blob under its new name, and only then deletes it under the old: the name comes from the whole contents.
func (r *resealer) convertBlob(ctx context.Context, name string, out *batch) error {
	resp, err := r.store.get(ctx, blobPrefix+name+"/", clientv3.WithPrefix())
	if err != nil {
		return err
	}
	var data []byte
	opened := 0
	for _, kv := range resp.Kvs {
		if chunk, err := r.from.Unseal(string(kv.Key), kv.Value); err == nil {
			data, opened = append(data, chunk...), opened+1
		}
	}
	if opened == 0 { // It has the new key.
		return nil
	}
	// A blob that is damaged or partly written could never be read, and is only deleted.
	if opened == len(resp.Kvs) && string(resp.Kvs[0].Key) == chunkKey(name, 0) {
		for op := range r.to.chunks(r.to.name(digestOf(data)), data) {
			if err := out.add(ctx, op); err != nil {
				return err
			}
		}
	}
	return out.add(ctx, clientv3.OpDelete(blobPrefix+name+"/", clientv3.WithPrefix()))
}
