package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// chunkSize is part of the stored format: a chunk's key says where in the blob it belongs.
const chunkSize = 256 << 10

// blobWorkers is enough small writes at once to fill a group.
const blobWorkers = 64

// A blob is whole if its first chunk exists: that one is written last, and all are deleted together.
func chunkKey(name string, index int64) string {
	return fmt.Sprintf("%s%s/%08x", blobPrefix, name, index)
}

// PutBlobs stores those of the blobs that are missing. The keys are SHA-256 digests in hex.
// The caller must keep CollectBlobs from running until it has recorded its references to them.
func (s *Store) PutBlobs(ctx context.Context, blobs map[string][]byte) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(blobWorkers)
	for digest, data := range blobs {
		workers.Go(func() error { return s.putBlob(ctx, digest, data) })
	}
	return workers.Wait()
}

func (s *Store) putBlob(ctx context.Context, digest string, data []byte) error {
	if digestOf(data) != digest {
		return fmt.Errorf("a blob of %d bytes was given under the wrong digest", len(data))
	}
	name := s.sealer.name(digest)
	if resp, err := s.get(ctx, chunkKey(name, 0), clientv3.WithCountOnly()); err != nil || resp.Count > 0 {
		return err
	}
	for op := range s.sealer.chunks(name, data) {
		p := newPending(nil)
		p.add(op)
		if _, err := s.commit(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// chunks yields the writes that store a blob, in the order in which they must be made.
func (s *sealer) chunks(name string, data []byte) iter.Seq[clientv3.Op] {
	return func(yield func(clientv3.Op) bool) {
		for index := max(len(data)-1, 0) / chunkSize; index >= 0; index-- {
			key := chunkKey(name, int64(index))
			chunk := data[index*chunkSize : min((index+1)*chunkSize, len(data))]
			if !yield(clientv3.OpPut(key, string(s.Seal(key, chunk)))) {
				return
			}
		}
	}
}

// Blob reads a whole blob and checks it against its digest.
func (s *Store) Blob(ctx context.Context, digest string) ([]byte, error) {
	name := s.sealer.name(digest)
	resp, err := s.get(ctx, blobPrefix+name+"/", clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	if len(resp.Kvs) == 0 || string(resp.Kvs[0].Key) != chunkKey(name, 0) {
		return nil, ErrNotFound
	}
	var data []byte
	for _, kv := range resp.Kvs {
		chunk, err := s.Unseal(string(kv.Key), kv.Value)
		if err != nil {
			return nil, err
		}
		data = append(data, chunk...)
	}
	if digestOf(data) != digest {
		return nil, fmt.Errorf("the blob under %s%s is damaged", blobPrefix, name)
	}
	return data, nil
}

// Chunk reads part of a blob from offset on: at least one byte, and at most 256 KiB. Past the end it returns ErrNotFound.
func (s *Store) Chunk(ctx context.Context, digest string, offset int64) ([]byte, error) {
	if offset < 0 {
		return nil, ErrNotFound
	}
	key := chunkKey(s.sealer.name(digest), offset/chunkSize)
	resp, err := s.get(ctx, key)
	if err != nil {
		return nil, err
	}
	if len(resp.Kvs) == 0 {
		return nil, ErrNotFound
	}
	chunk, err := s.Unseal(key, resp.Kvs[0].Value)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	if offset%chunkSize >= int64(len(chunk)) {
		return nil, ErrNotFound
	}
	return chunk[offset%chunkSize:], nil
}

// CollectBlobs deletes every blob, whole or partly written, whose digest is not in keep, for as long as the conditions
// hold. It returns how many it deleted.
func (s *Store) CollectBlobs(ctx context.Context, keep map[string]bool, conditions ...Condition) (int, error) {
	kept := make(map[string]bool, len(keep))
	for digest := range keep {
		kept[s.sealer.name(digest)] = true
	}
	chunks, _, err := s.list(ctx, blobPrefix, "", clientv3.WithKeysOnly())
	if err != nil {
		return 0, err
	}
	doomed := map[string]bool{}
	for _, chunk := range chunks {
		if name, _, _ := strings.Cut(chunk.Key, "/"); !kept[name] {
			doomed[name] = true
		}
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(blobWorkers)
	for name := range doomed {
		workers.Go(func() error {
			p := newPending(conditions)
			p.add(clientv3.OpDelete(blobPrefix+name+"/", clientv3.WithPrefix()))
			_, err := s.commit(ctx, p)
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		return 0, err
	}
	return len(doomed), nil
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
