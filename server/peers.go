package server

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// forgetAfter is how long a server may be down before its addresses are no longer handed out.
const forgetAfter = 24 * time.Hour

// peers keeps this server's advertised addresses on record, and knows those of the others. A nil one knows none.
type peers struct {
	state *state.State
	id    string
	own   []string
	// downSince is when each server that has no lease was first seen so. Only refresh uses it.
	downSince map[string]time.Time

	mu        sync.Mutex
	addresses []string
}

// meetPeers does nothing with an embedded etcd, which no other server can share.
func (s *server) meetPeers(ctx context.Context, l net.Listener) error {
	if len(s.cfg.Etcd.Endpoints) == 0 {
		return nil
	}
	s.peers = &peers{state: s.state, id: s.id}
	for _, address := range s.cfg.Advertise {
		address, err := withPort(address, l)
		if err != nil {
			return fmt.Errorf("--advertise %w", err)
		}
		s.peers.own = append(s.peers.own, address)
	}
	if len(s.peers.own) == 0 {
		s.log.Info("without --advertise, nodes and the other servers' admin.yaml do not learn this server's address")
	}
	s.peers.refresh(ctx, time.Now())
	return nil
}

// all returns the advertised addresses of all servers, sorted.
func (p *peers) all() []string {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.addresses
}

// refresh says whether the addresses have changed. What it cannot read or write is left to the next call.
func (p *peers) refresh(ctx context.Context, now time.Time) (changed bool) {
	if p == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, readyEvery)
	defer cancel()
	known, err := p.state.Peers(ctx)
	if err != nil {
		return false
	}
	addresses, downSince := slices.Clone(p.own), map[string]time.Time{}
	var announced []string
	for _, peer := range known {
		if peer.ID == p.id {
			announced = peer.Addresses
			continue
		}
		if !peer.Alive {
			since, seen := p.downSince[peer.ID]
			if !seen {
				since = now
			}
			if downSince[peer.ID] = since; now.Sub(since) > forgetAfter && p.state.Announce(ctx, peer.ID, nil) == nil {
				continue
			}
		}
		addresses = append(addresses, peer.Addresses...)
	}
	p.downSince = downSince
	if !slices.Equal(announced, p.own) {
		_ = p.state.Announce(ctx, p.id, p.own)
	}
	slices.Sort(addresses)
	addresses = slices.Compact(addresses)
	p.mu.Lock()
	defer p.mu.Unlock()
	changed, p.addresses = !slices.Equal(addresses, p.addresses), addresses
	return changed
}

// union returns first, and then those of second that it lacks.
func union(first, second []string) []string {
	return slices.Concat(first, slices.DeleteFunc(slices.Clone(second), func(s string) bool { return slices.Contains(first, s) }))
}
