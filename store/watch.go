package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// The pause before a watch starts again doubles, since each start reads every key.
const (
	leastWatchPause   = 250 * time.Millisecond
	longestWatchPause = 4 * time.Second
)

// Update is what changed under a watched prefix, up to one revision. It never holds part of a transaction.
type Update struct {
	// Reset means that Items is every key there is, and replaces what was known.
	Reset bool
	// Items are the changes in order. A deleted key has Version 0.
	Items    []Item
	Revision int64
}

// Watch passes the keys with a prefix to apply, and then each change, until ctx ends. When it has missed changes (etcd
// was unreachable, or compacted them), or apply fails, it starts again with a Reset.
func (s *Store) Watch(ctx context.Context, prefix string, apply func(Update) error) {
	said, wait := "", leastWatchPause
	for {
		err := s.watchOnce(ctx, prefix, func(update Update) error {
			if !update.Reset {
				said, wait = "", leastWatchPause
			}
			return apply(update)
		})
		if ctx.Err() != nil {
			return
		}
		if err.Error() != said {
			said = err.Error()
			s.log.Warn("the watch on etcd broke; reading everything again", "error", err)
		}
		// While no member serves, a try costs etcd nothing, and the watch should be back as soon as etcd is.
		if s.Reachable() != nil {
			wait = leastWatchPause
		}
		if !pause(ctx, wait) {
			return
		}
		wait = min(2*wait, longestWatchPause)
	}
}

func (s *Store) watchOnce(ctx context.Context, prefix string, apply func(Update) error) error {
	items, revision, err := s.list(ctx, keyPrefix, prefix)
	if err != nil {
		return err
	}
	if err := apply(Update{Reset: true, Items: items, Revision: revision}); err != nil {
		return err
	}
	for {
		if revision, err = s.follow(ctx, prefix, revision, apply); !errors.Is(err, errMoved) {
			return err
		}
	}
}

// follow passes on the changes after a revision that one member tells of, and returns the revision that it came to.
func (s *Store) follow(ctx context.Context, prefix string, revision int64, apply func(Update) error) (int64, error) {
	// A member that is cut off from its cluster would otherwise keep the watch open and silent.
	etcd, ctx, release, err := s.use(clientv3.WithRequireLeader(ctx))
	if err != nil {
		return revision, err
	}
	defer release()
	changes, stop := s.watch(ctx, etcd, keyPrefix+prefix, clientv3.WithPrefix(), clientv3.WithRev(revision+1))
	defer stop()
	for resp := range changes {
		if err := resp.Err(); err != nil {
			return revision, cmp.Or(context.Cause(ctx), err)
		}
		if len(resp.Events) == 0 {
			continue
		}
		update := Update{Items: make([]Item, len(resp.Events))}
		for i, event := range resp.Events {
			update.Items[i].Key = string(event.Kv.Key[len(keyPrefix):])
			if event.Type == clientv3.EventTypePut {
				update.Items[i].Value, update.Items[i].Version = event.Kv.Value, event.Kv.ModRevision
			}
			update.Revision = event.Kv.ModRevision
		}
		if err := apply(update); err != nil {
			return revision, err
		}
		revision = update.Revision
	}
	return revision, cmp.Or(context.Cause(ctx), errClosed)
}
