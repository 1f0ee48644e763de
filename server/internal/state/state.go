// Package state lays the fleet's records out in the store, and mirrors the live ones in memory.
//
// The mirror is fed by a watch alone, so it is always the store as it was at one revision. It decides nothing:
// the rules are in packages fleet and restore.
package state

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/store"
)

// State is the fleet's records.
type State struct {
	*Replica
	// RecordNews is called before each transaction that could wipe out news. With no pools, that is news of any. It may be nil.
	RecordNews func(ctx context.Context, s *State, pools ...string) error

	store *store.Store
	lease atomic.Pointer[store.Lease]

	signals  sync.Mutex
	revision int64
	waiters  []waiter
	changed  chan struct{}
	watchers map[string][]chan struct{} // by node name, or a user's key
	// nextReading has yet to begin, and asked has a value while it is set.
	nextReading *reading
	asked       chan struct{}
	// reread makes the mirror read the whole store again.
	reread context.CancelFunc

	// archivedPages are those that earlier attempts drew on at archiveRead. Only CollectPages uses these.
	archivedPages map[int64]bool
	archiveRead   time.Time
}

// New returns a State that is empty until Mirror runs.
func New(s *store.Store) *State {
	st := &State{store: s, changed: make(chan struct{}), asked: make(chan struct{}, 1), watchers: map[string][]chan struct{}{}}
	st.Replica = NewReplica(st.Load, s)
	return st
}

// Mirror keeps the mirror current until ctx ends.
func (s *State) Mirror(ctx context.Context) {
	var clock sync.WaitGroup
	defer clock.Wait()
	clock.Go(func() { s.readClock(ctx) })
	for ctx.Err() == nil {
		watch, reread := context.WithCancel(ctx)
		s.signals.Lock()
		s.revision, s.reread = 0, reread
		s.signals.Unlock()
		s.store.Watch(watch, mirrored, func(update store.Update) error {
			edits, err := s.Decode(ctx, update)
			if err == nil {
				err = s.addFormerAuthority(ctx, &edits)
			}
			if err != nil {
				return err
			}
			s.Apply(edits)
			everyone, nodes := s.Affected(update)
			s.signal(update.Revision, everyone, slices.Concat(nodes, changedUsers(update), changedQueues(update)))
			return nil
		})
		reread()
	}
}

// Affected says whose assignments an update may have changed, once the replica has it.
func (r *Replica) Affected(update store.Update) (everyone bool, nodes []string) {
	for _, item := range update.Items {
		switch kind, name, _ := strings.Cut(strings.TrimPrefix(item.Key, mirrored), "/"); mirrored + kind + "/" {
		case headKey + "/", revocationKey + "/", provenKey + "/", surveyPrefix:
			everyone = true
		case progressPrefix:
			r.Peek(func(f *fleet.Fleet) { nodes = slices.AppendSeq(nodes, maps.Keys(f.Members(name))) })
		case secretPrefix:
			everyone = everyone || secretAffects(item)
		case keyListKey + "/", authoritiesKey + "/":
			everyone = true
		case nodePrefix, failurePrefix, inventoryPrefix, answerPrefix, questionPrefix:
			nodes = append(nodes, item.Key[strings.LastIndexByte(item.Key, '/')+1:])
		}
	}
	return everyone || update.Reset, nodes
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

// Read is Peek after Sync.
func (s *State) Read(ctx context.Context, read func(*fleet.Fleet) error) (err error) {
	if err := s.Sync(ctx); err != nil {
		return err
	}
	s.Peek(func(f *fleet.Fleet) { err = read(f) })
	return err
}

// Update commits what change puts in a transaction, and returns once the mirror has it. On a conflict, change runs again
// on newer records. It does no I/O. Its error, or its choice to write nothing, stands only on a current mirror.
func (s *State) Update(ctx context.Context, change func(*fleet.Fleet, *Tx) error) error {
	for synced := false; ; synced = true {
		tx, err := s.Prepare(time.Now(), change)
		if tx != nil {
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
func (s *State) Try(ctx context.Context, change func(*fleet.Fleet, *Tx) error) (bool, error) {
	tx, err := s.Prepare(time.Now(), change)
	if tx == nil {
		return false, err
	}
	return true, s.Commit(ctx, tx)
}

// Commit is the second half of Try, for a transaction that Prepare made.
func (s *State) Commit(ctx context.Context, txn *store.Txn) error {
	err := s.commit(ctx, txn)
	if errors.Is(err, store.ErrConflict) {
		return cmp.Or(s.Sync(ctx), err)
	}
	return err
}

func (s *State) commit(ctx context.Context, txn *store.Txn) error {
	if err := s.recordNewsBefore(ctx, txn); err != nil {
		return err
	}
	txn.Touch, txn.Linger = append(txn.Touch, clockKey), s.linger()
	revision, err := s.store.Commit(ctx, *txn)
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
