package link

import (
	"context"
	"maps"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
)

const (
	// factsEvery is how often the facts are read.
	factsEvery = time.Second
	// The server hears of factsBurst changes at once, and after those of one in each factsSpacing. Each is a write to etcd.
	factsBurst   = 5
	factsSpacing = time.Minute
)

// readFacts returns nil for a host that has none.
func (l *Link) readFacts(ctx context.Context) map[string]string {
	if l.Facts == nil {
		return nil
	}
	return l.Facts(ctx)
}

// tellFacts sends the facts if the server has others, unless they have changed too often of late.
func (l *Link) tellFacts(ctx context.Context, session *client.Session) error {
	facts := l.readFacts(ctx)
	if maps.Equal(facts, l.toldFacts) || !l.factsLimit.Allow() {
		return nil
	}
	l.toldFacts = facts
	if err := session.SendFacts(ctx, facts); !Refused(err) {
		return err
	}
	return nil // A server of an earlier release knows no facts.
}
