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
	waits  backoff.ExponentialBackOff
}

// doubling returns waits between half of a ceiling and all of it. The ceiling begins at first, and doubles up to last.
func doubling(first, last time.Duration) backoff.ExponentialBackOff {
	return backoff.ExponentialBackOff{InitialInterval: first * 3 / 4, MaxInterval: last * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}
}

// After returns the backoff of a node that has lost a session with some heartbeat and spread. A slow heartbeat means that it is
// one of thousands, and neither updating nor a canary. Servers that are busy with those only get slower if each dials often.
func After(heartbeat, spread time.Duration) Backoff {
	if heartbeat <= wire.QuickHeartbeat || spread == 0 {
		return Backoff{}
	}
	return Backoff{spread: spread, waits: doubling(spread, min(6*spread, heartbeat))}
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

// WithPatience returns a context in which a try waits so long for one server before it also asks the next. 0 is the usual moment.
func WithPatience(ctx context.Context, patience time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience)
}

// Patience returns what WithPatience set, or 0.
func Patience(ctx context.Context) time.Duration {
	patience, _ := ctx.Value(patienceKey{}).(time.Duration)
	return patience
}
