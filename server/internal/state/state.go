// Package state lays the fleet's records out in the store, and mirrors the live ones in memory.
//
// The mirror is fed by a watch alone, so it is always the store as it was at one revision. It decides nothing.
package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/store"
)

// catchUpTimeout bounds the wait for the mirror.
const catchUpTimeout = 10 * time.Second

// State is the fleet's records.
type State struct {
	store *store.Store
	lease atomic.Pointer[store.Lease]

	// sequence is the highest event sequence number that this server has seen or used.
	sequence atomic.Int64

	mu    sync.RWMutex
	fleet *Fleet

	signals  sync.Mutex
	revision int64
	waiters  []waiter
	changed  chan struct{}
	watchers map[string][]chan struct{} // by node name
}

type waiter struct {
	revision int64
	reached  chan struct{}
}

// New returns a State that is empty until Mirror runs.
func New(s *store.Store) *State {
	return &State{store: s, fleet: newFleet(), changed: make(chan struct{}), watchers: map[string][]chan struct{}{}}
}

// Mirror keeps the mirror current until ctx ends.
func (s *State) Mirror(ctx context.Context) {
	s.store.Watch(ctx, mirrored, func(update store.Update) error {
		// All that can fail or be slow comes first, so that readers never see half of an update.
		edits := make([]func(*Fleet), 0, len(update.Items))
		everyone := update.Reset
		var nodes []string
		for _, item := range update.Items {
			edit, err := s.decode(ctx, item)
			if err != nil {
				return fmt.Errorf("%s: %w", item.Key, err)
			}
			edits = append(edits, edit)
			everyone = everyone || item.Key == headKey || strings.HasPrefix(item.Key, progressPrefix)
			if strings.HasPrefix(item.Key, nodePrefix) || strings.HasPrefix(item.Key, failurePrefix) {
				nodes = append(nodes, item.Key[strings.LastIndexByte(item.Key, '/')+1:])
			}
		}
		s.mu.Lock()
		if update.Reset {
			s.fleet = newFleet()
		}
		for _, edit := range edits {
			edit(s.fleet)
		}
		s.mu.Unlock()
		s.signal(update.Revision, everyone, nodes)
		return nil
	})
}

func (s *State) signal(revision int64, everyone bool, nodes []string) {
	s.signals.Lock()
	defer s.signals.Unlock()
	s.revision = revision
	s.waiters = slices.DeleteFunc(s.waiters, func(w waiter) bool {
		if w.revision <= revision {
			close(w.reached)
		}
		return w.revision <= revision
	})
	close(s.changed)
	s.changed = make(chan struct{})
	wake := func(watchers []chan struct{}) {
		for _, c := range watchers {
			select {
			case c <- struct{}{}:
			default:
			}
		}
	}
	if everyone {
		for _, watchers := range s.watchers {
			wake(watchers)
		}
	}
	for _, name := range nodes {
		wake(s.watchers[name])
	}
}

// Changed returns a channel that is closed at the next change. Get it before reading.
func (s *State) Changed() <-chan struct{} {
	s.signals.Lock()
	defer s.signals.Unlock()
	return s.changed
}

// WatchNode returns a channel that gets a value whenever something that bears on a node may have changed.
func (s *State) WatchNode(name string) (changed <-chan struct{}, stop func()) {
	c := make(chan struct{}, 1)
	s.signals.Lock()
	defer s.signals.Unlock()
	s.watchers[name] = append(s.watchers[name], c)
	return c, func() {
		s.signals.Lock()
		defer s.signals.Unlock()
		s.watchers[name] = slices.DeleteFunc(s.watchers[name], func(other chan struct{}) bool { return other == c })
		if len(s.watchers[name]) == 0 {
			delete(s.watchers, name)
		}
	}
}

// Sync waits until the mirror has every change that any server had committed when the call began.
func (s *State) Sync(ctx context.Context) error {
	clock, err := s.store.Get(ctx, clockKey)
	if err != nil {
		return err
	}
	return s.await(ctx, max(clock.Version, 1))
}

func (s *State) await(ctx context.Context, revision int64) error {
	s.signals.Lock()
	if s.revision >= revision {
		s.signals.Unlock()
		return nil
	}
	reached := make(chan struct{})
	s.waiters = append(s.waiters, waiter{revision, reached})
	s.signals.Unlock()
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(catchUpTimeout):
		return errors.New("this server's watch on etcd has fallen behind")
	}
}

// Peek reads the mirror as it is. The Fleet must not be kept, though the records in it may: they never change.
func (s *State) Peek(read func(*Fleet)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	read(s.fleet)
}

// Read is Peek after Sync.
func (s *State) Read(ctx context.Context, read func(*Fleet) error) (err error) {
	if err := s.Sync(ctx); err != nil {
		return err
	}
	s.Peek(func(f *Fleet) { err = read(f) })
	return err
}

// Update commits what change puts in a transaction, and returns once the mirror has it. On a conflict, change runs again
// on newer records. It does no I/O. Its error, or its choice to write nothing, stands only on a current mirror.
func (s *State) Update(ctx context.Context, change func(*Fleet, *Tx) error) error {
	for synced := false; ; synced = true {
		tx, err := s.prepare(change)
		if err == nil && !tx.empty() {
			if err := s.commit(ctx, tx); !errors.Is(err, store.ErrConflict) {
				return err
			}
		} else if synced {
			return err
		}
		if err := s.Sync(ctx); err != nil {
			return err
		}
	}
}

// Try is one round of Update on the mirror as it is. It says whether there was anything to write.
// After store.ErrConflict, the mirror is current.
func (s *State) Try(ctx context.Context, change func(*Fleet, *Tx) error) (bool, error) {
	tx, err := s.prepare(change)
	if err != nil || tx.empty() {
		return false, err
	}
	err = s.commit(ctx, tx)
	if errors.Is(err, store.ErrConflict) {
		if err := s.Sync(ctx); err != nil {
			return true, err
		}
	}
	return true, err
}

func (s *State) prepare(change func(*Fleet, *Tx) error) (tx *Tx, err error) {
	s.Peek(func(f *Fleet) {
		tx = &Tx{Now: time.Now(), fleet: f, sequence: &s.sequence}
		err = change(f, tx)
	})
	return tx, cmp.Or(err, tx.err)
}

func (s *State) commit(ctx context.Context, tx *Tx) error {
	tx.txn.Touch = append(tx.txn.Touch, clockKey)
	revision, err := s.store.Commit(ctx, tx.txn)
	if err != nil {
		return err
	}
	return s.await(ctx, revision)
}

// Load reads a blob into a message.
func (s *State) Load(ctx context.Context, digest string, into proto.Message) error {
	data, err := s.store.Blob(ctx, digest)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, into)
}
