// Package backoff is the wait between two tries, and says how long that is for a node that tries to reach a server.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/wire"
)

const (
	least = 100 * time.Millisecond
	most  = 10 * time.Second
)

// Sleep waits for d, and says whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Backoff is a wait that doubles. The zero value is ready to use.
type Backoff struct{ ceiling, spread time.Duration }

// After returns the backoff of a node that has lost a session with some heartbeat. A slow one means that there are thousands
// of nodes and that this one is neither updating nor a canary, so its first try is at any time within some seconds.
func After(heartbeat time.Duration) Backoff {
	if heartbeat <= wire.QuickHeartbeat {
		return Backoff{}
	}
	spread := min(heartbeat/12, most)
	return Backoff{ceiling: spread / 4, spread: spread}
}

// Next returns the next wait. It is jittered, so that a fleet that lost its server at one instant does not return at one.
func (b *Backoff) Next() time.Duration {
	if spread := b.spread; spread > 0 {
		b.spread = 0
		return rand.N(spread)
	}
	b.ceiling = min(max(2*b.ceiling, least), most)
	return b.ceiling/2 + rand.N(b.ceiling/2)
}
