package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// chunksAtOnce is at most 8 MiB.
const chunksAtOnce = 32

// WriteBackup writes every key and blob as they were at one revision, sealed with the store's key. Leases and locks are left
// out. The label is not sealed, and is for the caller to tell one store's backups from another's.
//
// It holds nothing up. If a slow writer lets blobs be collected before they are read, it fails with ErrConflict.
func (s *Store) WriteBackup(ctx context.Context, w io.Writer, label string) error {
	header := backupHeader{Container: backupContainer, Format: s.format, KeyCheck: s.sealer.check(), Time: time.Now().UTC(), Label: label}
	var keys []*mvccpb.KeyValue
	var chunks []string
	revision, err := s.scan(ctx, keyPrefix, 0, func(kv *mvccpb.KeyValue) {
		if kv.Lease == 0 {
			keys = append(keys, kv)
		}
	})
	if err == nil {
		_, err = s.scan(ctx, blobPrefix, revision, func(kv *mvccpb.KeyValue) { chunks = append(chunks, string(kv.Key)) }, clientv3.WithKeysOnly())
	}
	if err != nil {
		return err
	}
	// A backup with values under two keys would pass every check, and could never be read.
	found, _, err := s.readMark(ctx, clientv3.WithRev(revision))
	if err = cmp.Or(err, found.checkReplaced(s.sealer)); err != nil {
		return err
	}
	out, err := newBackupWriter(w, s.sealer, header)
	if err != nil {
		return err
	}
	for _, kv := range keys {
		if err := out.add(kv.Key, kv.Value); err != nil {
			return err
		}
	}
	for len(chunks) > 0 {
		some := chunks[:min(len(chunks), chunksAtOnce)]
		kvs, err := s.chunks(ctx, some, revision)
		// A chunk's contents never change, so any revision that has it will do.
		if errors.Is(err, rpctypes.ErrCompacted) && revision != 0 {
			revision = 0
			continue
		} else if err != nil {
			return err
		}
		for _, kv := range kvs {
			if err := out.add(kv.Key, kv.Value); err != nil {
				return err
			}
		}
		chunks = chunks[len(some):]
	}
	return out.finish()
}

// chunks reads neighbouring chunks as one range. A full etcd 3.4.16 would refuse a transaction of reads.
func (s *Store) chunks(ctx context.Context, keys []string, revision int64) ([]*mvccpb.KeyValue, error) {
	kvs := make([]*mvccpb.KeyValue, 0, len(keys))
	end := clientv3.WithRange(keys[len(keys)-1] + "\x00")
	for len(kvs) < len(keys) {
		next := keys[len(kvs)]
		resp, err := s.get(ctx, next, end, clientv3.WithRev(revision), clientv3.WithLimit(chunksAtOnce))
		if err != nil {
			return nil, err
		}
		if len(resp.Kvs) == 0 || string(resp.Kvs[0].Key) != next {
			name := strings.TrimPrefix(next, blobPrefix)
			return nil, fmt.Errorf("%w: the blob %s was collected meanwhile", ErrConflict, name)
		}
		// At a later revision than the backup's, the range may also have newer blobs.
		for _, kv := range resp.Kvs {
			if len(kvs) < len(keys) && string(kv.Key) == keys[len(kvs)] {
				kvs = append(kvs, kv)
			}
		}
	}
	return kvs, nil
}
