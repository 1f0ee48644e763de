package client

import (
	"time"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// nextPing says when the server is to be pinged again. Any response shows as well as a ping that it is there. A node with a slow
// heartbeat does not ping: it is one of thousands, which would all dial the other servers whenever theirs was busy for a moment.
func (s *Session) nextPing(last time.Time) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.assignment.GetHeartbeat().AsDuration() > wire.QuickHeartbeat:
		last = time.Now()
	case s.heard.After(last):
		last = s.heard
	}
	return last.Add(pingEvery)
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
