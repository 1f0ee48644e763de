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

// putOffHeartbeat needs the session's lock.
func (s *Session) putOffHeartbeat() {
	if every := s.assignment.GetHeartbeat().AsDuration(); every > 0 && s.Err() == nil {
		s.pulse.Reset(every)
	}
}

// beat returns with the answer or with the session's end, which the watchdog brings about if there is no answer.
func (s *Session) beat() {
	_, _ = s.call(s.life, &pb.SessionRequest{Message: &pb.SessionRequest_Heartbeat{Heartbeat: &pb.Heartbeat{}}})
}
