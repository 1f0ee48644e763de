// Package backoff is the wait between two tries, and says how long that is for a node that tries to reach a server.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"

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
type Backoff struct {
	// spread bounds the first wait, if it is set.
	spread time.Duration
	// patience is how long each try waits for one server before it also asks the next, or 0 for the usual moment.
	patience time.Duration
	waits    backoff.ExponentialBackOff
}

// doubling returns waits between half of a ceiling and all of it. The ceiling begins at first, and doubles up to last.
func doubling(first, last time.Duration) backoff.ExponentialBackOff {
	return backoff.ExponentialBackOff{InitialInterval: first * 3 / 4, MaxInterval: last * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}
}

// After returns the backoff of a node that has lost a session with some heartbeat. A slow one means that there are thousands
// of nodes and that this one is neither updating nor a canary, so its first try is at any time within some seconds.
// Servers that are busy with those thousands only get slower if each node dials them all, or dials often.
func After(heartbeat time.Duration) Backoff {
	if heartbeat <= wire.QuickHeartbeat {
		return Backoff{}
	}
	spread := min(heartbeat/12, most)
	return Backoff{spread: spread, patience: spread, waits: doubling(spread, 6*spread)}
}

// Next returns the next wait. It is jittered, so that a fleet that lost its server at one instant does not return at one.
func (b *Backoff) Next() time.Duration {
	if spread := b.spread; spread > 0 {
		b.spread = 0
		return rand.N(spread)
	}
	if b.waits.InitialInterval == 0 {
		b.waits = doubling(least, most)
	}
	return b.waits.NextBackOff()
}

type patienceKey struct{}

// Context returns the context for the next try.
func (b *Backoff) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, patienceKey{}, b.patience)
}

// Patience returns how long a try under a context waits for one server before it also asks the next, or 0.
func Patience(ctx context.Context) time.Duration {
	patience, _ := ctx.Value(patienceKey{}).(time.Duration)
	return patience
}
