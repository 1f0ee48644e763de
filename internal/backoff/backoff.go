// Package backoff says how long a node waits between tries to reach a server.
package backoff

import (
	"math/rand/v2"
	"time"
)

const (
	least = 100 * time.Millisecond
	most  = 10 * time.Second
)

// Backoff is a wait that doubles. The zero value is ready to use.
type Backoff struct{ ceiling time.Duration }

// Next returns the next wait. It is jittered, so that a fleet that lost its server at one instant does not return at one.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, least), most)
	return b.ceiling/2 + rand.N(b.ceiling/2)
}
