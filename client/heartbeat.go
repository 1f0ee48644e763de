package client

import (
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// heartbeat is how often the server wants to hear from the node, or 0 before it has said.
func (s *Session) heartbeat() time.Duration {
	assignment, _ := s.Assignment()
	return assignment.GetHeartbeat().AsDuration()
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
