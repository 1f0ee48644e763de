package session

import (
	"context"
	"errors"
	"sync"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// pendingEntries are those that this server's sessions are storing just now. A whole fleet learns of a new version at once,
// and would otherwise write it once for each node.
type pendingEntries struct {
	mu sync.Mutex
	// done has, for each entry, a channel that is closed when the try at storing it has ended.
	done map[pkglist.Entry]chan struct{}
}

// store passes to write those of the entries that no other session is storing. If there are none, it waits for one that is.
func (p *pendingEntries) store(ctx context.Context, entries []pkglist.Entry, write func(map[pkglist.Entry]bool) error) error {
	own, done := map[pkglist.Entry]bool{}, make(chan struct{})
	var other chan struct{}
	p.mu.Lock()
	for _, e := range entries {
		if other = p.done[e]; other == nil {
			own[e], p.done[e] = true, done
		}
	}
	p.mu.Unlock()
	if len(own) == 0 {
		select {
		case <-other:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for e := range own {
			delete(p.done, e)
		}
		close(done)
	}()
	return write(own)
}

// addPages stores the entries that no page has, in as many transactions as that takes. If there is no room for them, the
// transaction that needs them says so.
func (c *session) addPages(ctx context.Context, entries []pkglist.Entry) error {
	for len(entries) > 0 {
		var missing []pkglist.Entry
		c.state.Peek(func(f *fleet.Fleet) { _, missing = f.Packages.Split(entries) })
		if len(missing) == 0 {
			break
		}
		err := c.pending.store(ctx, missing, func(own map[pkglist.Entry]bool) error {
			return c.update(ctx, func(_ *fleet.Fleet, tx *state.Tx, _ *fleet.Node) error {
				return tx.AddPages(entries, func(e pkglist.Entry) bool { return !own[e] })
			})
		})
		if errors.Is(err, state.ErrTooManyPackages) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// addChanges is addPages for changes. It leaves bad ones for listChanges to turn down.
func (c *session) addChanges(ctx context.Context, changes []*pb.PackageChange) error {
	entries, _ := pkglist.OfChanges(changes)
	return c.addPages(ctx, entries)
}
