package store

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	rootPrefix = "/lockstep/"
	formatKey  = rootPrefix + "format"
	keyPrefix  = rootPrefix + "keys/"
	blobPrefix = rootPrefix + "blobs/"

	// requestTimeout bounds one request, since the etcd client otherwise waits for a lost cluster without end.
	requestTimeout = 10 * time.Second
	scanPage       = 2000
)

var (
	// ErrConflict means that a condition did not hold, and nothing was written.
	ErrConflict = errors.New("a key changed since it was read")
	// ErrNotFound means that there is no such blob, or no sound chunk at that offset.
	ErrNotFound = errors.New("no such blob")
	// ErrFormat means that a later release wrote the store.
	ErrFormat = errors.New("the store has a newer format than this release knows")

	// ErrEmpty means that there is no store where one was expected.
	ErrEmpty = errors.New("the store is empty")
	// ErrNotEmpty means that a restore found a store in its place.
	ErrNotEmpty = errors.New("the store is not empty")

	errClosed = errors.New("the store is closed")
)

// Config says where a store is. Exactly one of Dir and Endpoints is set.
type Config struct {
	// Dir holds the data of an embedded member, which opens no port.
	Dir string
	// Endpoints are the client URLs of an external cluster.
	Endpoints []string
	// TLS is for the external cluster.
	TLS *tls.Config
	// Username and Password are for an external cluster with authentication on.
	Username, Password string
	// SealKeyFile holds the key that seals blobs. It is created along with a new store.
	SealKeyFile string
	// Format is the version of the caller's records. A new store is marked with it, and one with a higher mark is refused.
	Format int
	// Existing makes Open refuse a new store with ErrEmpty, and leave it as it is.
	Existing bool
	// Quota is the most bytes that the embedded member may hold, where zero is 4 GiB. For an external cluster it counts
	// if that tells no quota, or a higher one.
	Quota int64
	// CompactEvery is how long etcd's own history is kept. Zero is a minute, or for the embedded member 10 s.
	CompactEvery time.Duration
	// Logger takes etcd's errors. Nil discards them.
	Logger *slog.Logger
	// Failed is called once if the embedded member cannot go on, as when its disk is full. The process should then end:
	// calls on the store may never return. Nil logs the error.
	Failed func(error)
}

// Store is an open store. Its methods may be called at the same time.
type Store struct {
	// Either cluster or member is set.
	cluster *cluster
	member  *embedded
	// quota is that of the Config.
	quota int64

	sealer *sealer
	log    *slog.Logger

	format int
	// formatVersion is the version of the format key as it was last checked. Every write depends on it.
	formatVersion atomic.Int64

	// listing counts the lists under way, whose later pages need the revision of their first.
	listing atomic.Int64
	full    atomic.Bool
	queue   chan *pending
	life    context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup
}

// Item is a key and its value.
type Item struct {
	Key   string
	Value []byte
	// Version is the store revision that last wrote the key, or 0 if there is no such key.
	Version int64
	// Lease is for a write only. If it is set, the key vanishes with that lease, which Expiry gave.
	Lease int64
}

// Open opens a store, and sets it up if it is new.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	s := newStore(cfg)
	if err := s.connect(ctx, cfg); err != nil {
		return nil, err
	}
	if err := s.checkFormat(ctx, cfg); err != nil {
		s.disconnect()
		return nil, err
	}
	s.start(ctx, cfg)
	return s, nil
}

func newStore(cfg Config) *Store {
	log := cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	return &Store{log: log, quota: cfg.Quota, queue: make(chan *pending, 1024)}
}

// start begins the work that Close ends.
func (s *Store) start(ctx context.Context, cfg Config) {
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.tasks.Go(s.commitLoop)
	s.checkAlarm(ctx)
	s.tasks.Go(s.alarmLoop)
	s.tasks.Go(func() { s.upkeepLoop(cfg.CompactEvery) })
}

// Close stops the store's own work, and the embedded member if there is one.
func (s *Store) Close() {
	s.stop()
	s.tasks.Wait()
	s.disconnect()
}

// Get reads one key, no older than any commit that has returned.
func (s *Store) Get(ctx context.Context, key string) (Item, error) {
	resp, err := s.get(ctx, keyPrefix+key)
	if err != nil || len(resp.Kvs) == 0 {
		return Item{Key: key}, err
	}
	return Item{Key: key, Value: resp.Kvs[0].Value, Version: resp.Kvs[0].ModRevision}, nil
}

// List reads all keys with a prefix at one revision, in key order.
func (s *Store) List(ctx context.Context, prefix string) ([]Item, error) {
	items, _, err := s.list(ctx, keyPrefix, prefix)
	return items, err
}

func (s *Store) list(ctx context.Context, space, prefix string, opts ...clientv3.OpOption) (items []Item, revision int64, err error) {
	revision, err = s.scan(ctx, space+prefix, 0, func(kv *mvccpb.KeyValue) {
		items = append(items, Item{Key: string(kv.Key[len(space):]), Value: kv.Value, Version: kv.ModRevision})
	}, opts...)
	if err != nil {
		return nil, 0, err
	}
	return items, revision, nil
}

// scan visits the keys with a prefix at one revision, where 0 is the latest, and returns that revision.
func (s *Store) scan(ctx context.Context, from string, revision int64, visit func(*mvccpb.KeyValue), opts ...clientv3.OpOption) (int64, error) {
	s.listing.Add(1)
	defer s.listing.Add(-1)
	end := clientv3.GetPrefixRangeEnd(from)
	// etcd walks the whole remaining range for each page, so pages grow to keep a long list linear.
	for limit := int64(scanPage); ; limit *= 2 {
		page := append([]clientv3.OpOption{clientv3.WithRange(end), clientv3.WithLimit(limit), clientv3.WithRev(revision)}, opts...)
		resp, err := s.get(ctx, from, page...)
		if err != nil {
			return 0, err
		}
		revision = cmp.Or(revision, resp.Header.Revision)
		for _, kv := range resp.Kvs {
			visit(kv)
		}
		if !resp.More {
			return revision, nil
		}
		from = string(resp.Kvs[len(resp.Kvs)-1].Key) + "\x00"
	}
}

func (s *Store) get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	resp, err := repeat(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.GetResponse, error) {
		return etcd.Get(ctx, key, opts...)
	})
	if err != nil {
		return nil, fmt.Errorf("reading from etcd: %w", err)
	}
	return resp, nil
}

// pause waits for d, and says whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
