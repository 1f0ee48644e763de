package state

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// decode turns one changed key into an edit of the mirror.
func (r *Replica) decode(ctx context.Context, item store.Item) (func(*Fleet), error) {
	gone := item.Version == 0
	kind, name, _ := strings.Cut(strings.TrimPrefix(item.Key, mirrored), "/")
	switch mirrored + kind + "/" {
	case headKey + "/":
		if gone {
			return nil, errors.New("it was deleted")
		}
		head, err := r.decodeHead(ctx, item)
		return func(f *Fleet) { f.setHead(head) }, err

	case nodePrefix:
		node := r.drafts.take(name, item.Value)
		if gone {
			return func(f *Fleet) { f.removeNode(name) }, nil
		}
		var err error
		if node == nil {
			node = &record.Node{}
			err = proto.Unmarshal(item.Value, node)
		}
		raise(&r.sequence, LastEvent(node.GetAttempt()).GetSequence())
		return func(f *Fleet) { f.setNode(node, item.Version) }, err

	case progressPrefix:
		progress := Progress{Progress: &record.Progress{}, version: item.Version}
		err := proto.Unmarshal(item.Value, progress.Progress)
		return func(f *Fleet) {
			if progress.GetReboot() != nil || f.Progress[name].GetReboot() != nil {
				f.dropRosters()
			}
			put(f.Progress, name, progress, gone)
		}, err

	case failurePrefix:
		parts := strings.Split(name, "/")
		if len(parts) != 3 {
			return nil, errors.New("not a failure's key")
		}
		latch, failure := Latch{parts[0], parts[1]}, Failure{Failure: &record.Failure{}, version: item.Version}
		err := proto.Unmarshal(item.Value, failure.Failure)
		return func(f *Fleet) { putNested(f.Failures, latch, parts[2], failure, gone) }, err

	case serverPrefix:
		lease, _ := strconv.ParseInt(string(item.Value), 10, 64) // A deleted key has no value.
		return func(f *Fleet) {
			f.dropRosters()
			delete(f.leases, f.servers[name])
			put(f.servers, name, lease, gone)
			put(f.leases, lease, true, gone)
		}, nil

	case userPrefix:
		user := User{User: &record.User{}, version: item.Version}
		return func(f *Fleet) { put(f.Users, name, user, gone) }, proto.Unmarshal(item.Value, user.User)

	case epochKey + "/":
		epoch := Epoch{Epoch: &record.Epoch{}, version: item.Version}
		return func(f *Fleet) { f.Epoch = epoch }, proto.Unmarshal(item.Value, epoch.Epoch)

	case versionPrefix:
		return func(f *Fleet) { put(f.versions, name, item.Version, gone) }, nil
	}
	return func(*Fleet) {}, nil
}

func (r *Replica) decodeHead(ctx context.Context, item store.Item) (*Head, error) {
	revision, catalog := &record.Revision{}, &record.Catalog{}
	if err := proto.Unmarshal(item.Value, revision); err != nil {
		return nil, err
	}
	if err := r.load(ctx, revision.GetCatalog().GetDigest(), catalog); err != nil {
		return nil, fmt.Errorf("revision %d: %w", revision.GetInfo().GetNumber(), err)
	}
	head, err := NewHead(revision.GetInfo().GetNumber(), catalog)
	if err != nil {
		return nil, err
	}
	head.version = item.Version
	return head, nil
}

func put[K comparable, V any](m map[K]V, key K, value V, gone bool) {
	if gone {
		delete(m, key)
	} else {
		m[key] = value
	}
}

func putNested[K comparable, V any](m map[K]map[string]V, outer K, inner string, value V, gone bool) {
	if m[outer] == nil {
		m[outer] = map[string]V{}
	}
	put(m[outer], inner, value, gone)
	if len(m[outer]) == 0 {
		delete(m, outer)
	}
}
