package client

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestANodePingsOnlyWhileItsFleetIsSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Session{changed: make(chan struct{})}
		due := make(chan bool, 1)
		go func() { due <- s.awaitPing(backoff.WithPatience(t.Context(), time.Minute)) }()
		for _, next := range []*pb.Assignment{{ReconnectSpread: durationpb.New(time.Minute)}, {}} {
			if time.Sleep(time.Hour); len(due) > 0 {
				t.Fatalf("the wait ended with the assignment %v", s.assignment)
			}
			s.mu.Lock()
			close(s.changed)
			s.assignment, s.changed = next, make(chan struct{})
			s.mu.Unlock()
		}
		if !<-due {
			t.Error("no ping is due")
		}
	})
}
