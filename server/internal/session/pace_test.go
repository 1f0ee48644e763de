package session

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestNodesTakeTurnsAtANewCA(t *testing.T) {
	head, err := fleet.NewHead(1, &record.Catalog{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	p, f := newPacer(), &fleet.Fleet{Head: head, Authorities: fleet.Authorities{All: []*pki.Authority{{ID: "old"}, {ID: "new"}}}}
	n := &fleet.Node{Node: &record.Node{Trust: &record.NodeTrust{Issuer: "old", Authorities: []string{"old"}}}}
	for renew, want := range map[bool]turns{false: p.work, true: nil} {
		if got := p.turnsFor(f, n, &pb.Assignment{KeyList: f.Keys.Version(), Renew: renew}); got != want {
			t.Errorf("it was told to renew: %t; it waits for a turn: %t", renew, got != nil)
		}
	}
}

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
		"a node that never reads": {[]*pb.SessionRequest{download, answer}, time.Minute, 5 * time.Second},
		"a long download":         {slices.Repeat([]*pb.SessionRequest{download}, 100), 0, 5 * time.Second},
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
