package link

import (
	"context"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

// renewalPause is the least time between two renewals.
const renewalPause = time.Second

// FollowCA renews the node's credentials whenever the server asks for that, whatever else the node is doing, until ctx ends.
// Renew must have saved them when it returns nil, since the server takes the next session for evidence of that.
func (l *Link) FollowCA(ctx context.Context, renew func(context.Context, *client.Session) error) {
	var retry backoff.Backoff
	var renewed *client.Session
	for ctx.Err() == nil {
		assignment, changed := l.Assignment()
		session := l.current()
		if !assignment.GetRenew() || session == nil || session == renewed {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		if err := renew(ctx, session); err != nil {
			if ctx.Err() == nil {
				l.log.Warn("cannot follow the change of the fleet's CA; trying again", "error", err)
			}
			backoff.Sleep(ctx, max(renewalPause, retry.Next()))
			continue
		}
		renewed, retry = session, backoff.Backoff{}
		l.Redial()
		backoff.Sleep(ctx, renewalPause)
	}
}
