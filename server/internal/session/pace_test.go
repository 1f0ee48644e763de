package session

import (
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestATurnEndsWithTheNodesAnswerOrItsSilence(t *testing.T) {
	download := &pb.SessionRequest{Message: &pb.SessionRequest_ChunkRequest{ChunkRequest: &pb.ChunkRequest{}}}
	answer := &pb.SessionRequest{Message: &pb.SessionRequest_Acknowledgement{Acknowledgement: &pb.Acknowledgement{}}}
	const pause = 500 * time.Millisecond
	for name, c := range map[string]struct {
		requests      []*pb.SessionRequest
		serving, want time.Duration
	}{
		"silence":                 {want: time.Second},
		"an answer":               {[]*pb.SessionRequest{answer}, 2 * time.Second, 2500 * time.Millisecond},
		"downloads, then silence": {[]*pb.SessionRequest{download, download, download}, 0, 2500 * time.Millisecond},
		"a node that never reads": {[]*pb.SessionRequest{download, answer}, time.Minute, 5500 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, one := time.Now(), make(turns, 1)
			one <- struct{}{}
			own, next := beginTurn(one), make(chan time.Duration, 1)
			go func() {
				one <- struct{}{}
				next <- time.Since(began)
			}()
			for _, req := range c.requests {
				time.Sleep(pause)
				_ = own.during(req, func() error { time.Sleep(c.serving); return nil })
			}
			if got := <-next; got != c.want {
				t.Errorf("%s: the next node's turn came after %s, want %s", name, got, c.want)
			}
			if own.end(); len(one) != 1 {
				t.Errorf("%s: ending a turn again took the next node's", name)
			}
		})
	}
}
