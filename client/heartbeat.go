package client

import (
	"context"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// awaitPing returns when the server is to be pinged again. Any response shows as well as a ping that it is there. The nodes of a
// large fleet do not ping, since thousands would dial the other servers whenever theirs was busy for a moment.
func (s *Session) awaitPing(ctx context.Context) bool {
	for wait := pingEvery; backoff.Sleep(ctx, wait); {
		s.mu.Lock()
		large := s.assignment.GetReconnectSpread() != nil || s.assignment == nil && backoff.Patience(ctx) > 0
		changed := s.changed
		wait = pingEvery - time.Since(s.heard)
		s.mu.Unlock()
		if large {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			wait = pingEvery
		} else if wait <= 0 {
			return true
		}
	}
	return false
}

// planHeartbeat follows a request, or an assignment, which can only bring the heartbeat forward: the server does not
// extend a deadline until it hears from the node. It needs the session's lock.
func (s *Session) planHeartbeat(spoke bool) {
	every := s.assignment.GetHeartbeat().AsDuration()
	if due := time.Now().Add(every); every > 0 && s.Err() == nil && (spoke || s.due.IsZero() || due.Before(s.due)) {
		s.due = due
		s.pulse.Reset(every)
	}
}

// beat returns with the answer or with the session's end, which the watchdog brings about if there is no answer.
func (s *Session) beat() {
	_, _ = s.call(s.life, &pb.SessionRequest{Message: &pb.SessionRequest_Heartbeat{Heartbeat: &pb.Heartbeat{}}})
}
