package state

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/store"
)

// sealedMark begins every sealed record. No serialized message begins with it, and those are what format 1 stored.
const sealedMark = 0

// Sealer encrypts records. They hold what nodes' hooks and tools printed, and the hashes of rendered configs.
type Sealer = store.Sealer

func (r *Replica) seal(key string, value []byte) []byte {
	return append([]byte{sealedMark}, r.sealer.Seal(key, value)...)
}

func isSealed(value []byte) bool { return len(value) > 0 && value[0] == sealedMark }

// open reads a stored record.
func (r *Replica) open(item store.Item, into proto.Message) (err error) {
	value := item.Value
	if isSealed(value) {
		if value, err = r.sealer.Unseal(item.Key, value[1:]); err != nil {
			return err
		}
	}
	if err := proto.Unmarshal(value, into); err != nil {
		return fmt.Errorf("%s: %w", item.Key, err)
	}
	return nil
}

// SealOldRecords seals those records of format 1 that can hold a node's words or a hash. It can be cut short and begun again.
func (s *State) SealOldRecords(ctx context.Context) error {
	if done, err := s.store.Get(ctx, sealedKey); err != nil || done.Version != 0 {
		return err
	}
	for _, prefix := range []string{nodePrefix, failurePrefix, progressPrefix, attemptPrefix} {
		// A conflict means that a record has just been written, and so sealed, or deleted. Its neighbours are tried again.
		err := store.ErrConflict
		for errors.Is(err, store.ErrConflict) {
			err = s.sealPrefix(ctx, prefix)
		}
		if err != nil {
			return err
		}
	}
	return s.commit(ctx, &store.Txn{Touch: []string{sealedKey}})
}

func (s *State) sealPrefix(ctx context.Context, prefix string) error {
	items, err := s.store.List(ctx, prefix)
	if err != nil {
		return err
	}
	txn, size := &store.Txn{}, 0
	for i, item := range items {
		if !isSealed(item.Value) {
			txn.If = append(txn.If, store.Condition{Key: item.Key, Version: item.Version})
			txn.Put = append(txn.Put, store.Item{Key: item.Key, Value: s.seal(item.Key, item.Value)})
			size += len(item.Value)
		}
		if len(txn.Put) > 0 && (i == len(items)-1 || len(txn.Put) == fullRecords || size > fullBytes) {
			if err := s.commit(ctx, txn); err != nil {
				return err
			}
			txn, size = &store.Txn{}, 0
		}
	}
	return nil
}
