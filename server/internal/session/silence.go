package session

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/wire"
)

const (
	helloTimeout = 30 * time.Second
	// lastCall is the end of each wait, timed apart so that a request that came while the server was busy still counts.
	lastCall = time.Second
)

var errSilent = status.Error(codes.DeadlineExceeded, "the node's hello or heartbeat did not come in time")

// silence times a node's hello, and then its heartbeats.
type silence struct {
	timer  *time.Timer
	due    time.Time
	called bool
}

func newSilence() *silence { return &silence{timer: time.NewTimer(helloTimeout - lastCall)} }

// heard follows a request.
func (s *silence) heard(heartbeat time.Duration) {
	s.due, s.called = time.Now().Add(heartbeat), false
	s.timer.Reset(heartbeat + wire.HeartbeatGrace - lastCall)
}

// told follows an assignment, which says nothing of the node and so can only shorten the wait.
func (s *silence) told(heartbeat time.Duration) {
	if heartbeat < time.Until(s.due) {
		s.heard(heartbeat)
	}
}

// rang follows the timer, and says whether the session must end.
func (s *silence) rang() error {
	if s.called {
		return errSilent
	}
	s.called = true
	s.timer.Reset(lastCall)
	return nil
}
