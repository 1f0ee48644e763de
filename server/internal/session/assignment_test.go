package session

import (
	"fmt"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestHeartbeatsSlowDownInALargeFleetButForHoldersAndCanaries(t *testing.T) {
	target := &pb.RenderedRef{Hash: "new"}
	head, err := fleet.NewHead(1, &record.Catalog{Pools: []*record.Pool{{
		Target: target, Spec: &pb.PoolSpec{Name: "worker", Rollout: &pb.RolloutPolicy{Steps: []*pb.Step{{}}}},
	}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	f := &fleet.Fleet{Head: head, Nodes: map[string]*fleet.Node{}}
	seconds := func(rec *record.Node) int64 {
		return Assignment(f, &fleet.Node{Node: rec, Pool: "worker"}, false).GetHeartbeat().GetSeconds()
	}
	for _, c := range []struct{ nodes, want, spreadMs int64 }{
		{1500, 15, 0}, {1501, 30, 2500}, {6000, 60, 5000}, {10_000, 120, 10_000}, {12_001, 120, 20_000}, {50_000, 120, 60_000},
	} {
		for i := range c.nodes {
			f.Nodes[fmt.Sprint(i)] = nil
		}
		got := [3]int64{seconds(&record.Node{}), seconds(&record.Node{Slot: &record.Slot{}}), seconds(&record.Node{Current: target})}
		if got != [3]int64{c.want, 15, 15} {
			t.Errorf("among %d nodes: one at rest, a holder and a canary have %v", c.nodes, got)
		}
		spread := Assignment(f, &fleet.Node{Node: &record.Node{}, Pool: "worker"}, false).GetReconnectSpread().AsDuration()
		if spread.Milliseconds() != c.spreadMs {
			t.Errorf("%d nodes have %s to connect again", c.nodes, spread)
		}
	}
}
