package test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// BenchmarkFailover measures the time from the loss of the leader to the next grant. Run it with -benchtime 5x.
func BenchmarkFailover(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(serverFaults)) {
		b.Run(name, func(b *testing.B) {
			var gaps []time.Duration
			for b.Loop() {
				gaps = append(gaps, grantGap(b, serverFaults[name]))
			}
			slices.Sort(gaps)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(gaps[len(gaps)/2].Seconds(), "median-s")
			b.ReportMetric(gaps[len(gaps)-1].Seconds(), "worst-s")
		})
	}
}

// grantGap is the hard case: both nodes are connected to the leader, and the one slot comes free as the leader is lost.
// The next grant then takes a new leader, both nodes on another server, and the first node's Done.
func grantGap(b *testing.B, lose func(*rig.ClusterServer)) time.Duration {
	c := rig.NewCluster(b, 3, 3)
	nodes := c.Join(2)
	for _, n := range nodes {
		n.Shut("undrain")
	}
	c.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	rig.Eventually(b, "a node undrains", func() bool { return len(c.HookLog()) == 3 })
	first, second := nodes[0], nodes[1]
	if c.HookLog()[0] != first.Name+" drain" {
		first, second = second, first
	}

	lost := time.Now()
	lose(c.Servers[0])
	first.Open("undrain")
	second.AwaitHook("drain")
	events, err := c.API.Events(b.Context(), &pb.ListEventsRequest{Node: second.Name})
	rig.Must(b, err)
	grant := events[slices.IndexFunc(events, func(e *pb.Event) bool { return e.GetPhase() == phase.Granted })]

	// Cleanup comes only after the last round, and these would load the machine until then.
	first.Kill()
	second.Kill()
	for i := range c.Servers {
		c.Servers[i].Server.Kill()
		c.Members[i].Kill()
	}
	return grant.GetTime().AsTime().Sub(lost)
}
