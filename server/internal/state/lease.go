package state

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/store"
)

// leaseTTL is how long a dead server goes unnoticed: until then it leads, and its nodes count as connected.
const leaseTTL = 6 * time.Second

// TakeLease announces this server under an id that it keeps across restarts. The caller closes the lease.
func (s *State) TakeLease(ctx context.Context, serverID string) (*store.Lease, error) {
	if err := s.store.Upgrade(ctx, serverPrefix); err != nil {
		return nil, err
	}
	lease, err := s.store.NewLease(ctx, serverPrefix+serverID, leaseTTL)
	if err != nil {
		return nil, err
	}
	// Leases do not move the clock. Without this, an answer could still show the nodes of the former lease as connected.
	if _, err := s.store.Commit(ctx, store.Txn{Touch: []string{clockKey}}); err != nil {
		lease.Close()
		return nil, err
	}
	s.lease.Store(lease)
	return lease, nil
}

// Lease returns this server's lease. If it has none just now, the error is store.ErrFull or store.ErrLeaseLost.
func (s *State) Lease() (*store.Lease, error) {
	if lease := s.lease.Load(); lease != nil {
		select {
		case <-lease.Done():
		default:
			return lease, nil
		}
	}
	return nil, cmp.Or(s.store.Full(), store.ErrLeaseLost)
}

// addressPrefix + <server> holds the addresses that it advertises, with commas between. They outlast its lease, so that
// a server which is down for a while stays known.
const addressPrefix = "addresses/"

// Peer is a server that has announced its addresses.
type Peer struct {
	ID        string
	Addresses []string
	// Alive says whether it has a lease.
	Alive bool
}

// Peers lists the servers that have announced addresses, this one too.
func (s *State) Peers(ctx context.Context) ([]Peer, error) {
	items, err := s.store.List(ctx, addressPrefix)
	if err != nil {
		return nil, err
	}
	alive, err := s.store.List(ctx, serverPrefix)
	if err != nil {
		return nil, err
	}
	peers := make([]Peer, len(items))
	for i, item := range items {
		id := strings.TrimPrefix(item.Key, addressPrefix)
		peers[i] = Peer{
			ID: id, Addresses: strings.Split(string(item.Value), ","),
			Alive: slices.ContainsFunc(alive, func(lease store.Item) bool { return lease.Key == serverPrefix+id }),
		}
	}
	return peers, nil
}

// Announce records a server's addresses. With none, the server is forgotten.
func (s *State) Announce(ctx context.Context, serverID string, addresses []string) error {
	txn := store.Txn{Delete: []string{addressPrefix + serverID}}
	if len(addresses) > 0 {
		txn = store.Txn{Put: []store.Item{{Key: addressPrefix + serverID, Value: []byte(strings.Join(addresses, ","))}}}
	}
	_, err := s.store.Commit(ctx, txn)
	return err
}

// Campaign waits until this server is the leader.
func (s *State) Campaign(ctx context.Context) (*store.Lock, error) { return s.lock(ctx, leaderLock) }

// LockRevisions waits until the caller alone may make a revision. No blob or revision is collected while it is held.
func (s *State) LockRevisions(ctx context.Context) (*store.Lock, error) {
	return s.lock(ctx, reviseLock)
}

func (s *State) lock(ctx context.Context, key string) (*store.Lock, error) {
	lease, err := s.Lease()
	if err != nil {
		return nil, err
	}
	return lease.Lock(ctx, key)
}

// Quiet returns conditions that hold only while a revision is the head and no one is making another.
func Quiet(h *fleet.Head) []store.Condition {
	return []store.Condition{{Key: reviseLock}, {Key: headKey, Version: h.Version}}
}
