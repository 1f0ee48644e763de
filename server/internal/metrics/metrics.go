// Package metrics computes the fleet's metrics from its records at each scrape. It keeps nothing between scrapes, so a
// series ends when its cause does, and no message is ever a label.
package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
	"github.com/lockstep-fleet/lockstep/store"
)

const scrapeTimeout = 3 * time.Second

var descriptions []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	d := prometheus.NewDesc("lockstep_"+name, help, labels, nil)
	descriptions = append(descriptions, d)
	return d
}

var (
	leading       = describe("leader", "1 if this server is the leader.")
	storeUp       = describe("store_up", "1 if this server can read etcd. While it cannot, it reports nothing about the fleet.")
	storeUsed     = describe("store_used_bytes", "Bytes of etcd's database that hold data.")
	storeQuota    = describe("store_quota_bytes", "The size at which etcd refuses every write.")
	storeRevision = describe("store_revision", "The revision of etcd, which rises with each write.")
	revision      = describe("revision", "The number of the latest revision.")
	unplaced      = describe("unplaced_nodes", "Nodes that are in no pool.")

	poolNodes     = describe("pool_nodes", "Nodes in the pool.", "pool")
	poolUpdated   = describe("pool_updated_nodes", "Nodes that are done on the pool's target.", "pool")
	poolUpdating  = describe("pool_updating_nodes", "Nodes that hold a slot.", "pool")
	poolFailed    = describe("pool_failed_nodes", "Failures on record for the pool's target.", "pool")
	poolOffline   = describe("pool_offline_nodes", "Nodes that are not connected.", "pool")
	poolLimit     = describe("pool_max_unavailable", "How many nodes may be unavailable at once.", "pool")
	poolHalted    = describe("pool_halted", "1 if failures have stopped the pool's rollout.", "pool")
	poolCondition = describe("pool_condition", "1 if the pool's condition holds.", "pool", "condition")

	slotSince = describe("node_slot_start_time_seconds", "When the node was granted the slot that it holds.", "node", "pool")
	drifted   = describe("node_drifted_paths", "Managed paths of the node that were changed by other means.", "node", "pool")
	problems  = map[pb.Problem]*prometheus.Desc{
		pb.Problem_PROBLEM_BLOCKED:          describe("node_blocked", "1 while the node cannot take its target.", "node", "pool"),
		pb.Problem_PROBLEM_DRAIN_FAILING:    describe("node_drain_failing", "1 while the node's drain is failing.", "node", "pool"),
		pb.Problem_PROBLEM_UNDRAIN_FAILING:  describe("node_undrain_failing", "1 while the node's undrain is failing.", "node", "pool"),
		pb.Problem_PROBLEM_ROLLBACK_FAILING: describe("node_rollback_failing", "1 while the node's rollback is failing.", "node", "pool"),
	}
)

// Collector is a prometheus.Collector.
type Collector struct {
	State   *state.State
	Store   *store.Store
	Leading func() bool
}

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range descriptions {
		out <- d
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var g gauges
	g.add(leading, one(c.Leading()))
	g.add(storeUp, one(c.State.Read(ctx, g.fleet) == nil))
	if usage, err := c.Store.Usage(ctx); err == nil {
		g.add(storeUsed, float64(usage.Used))
		g.add(storeQuota, float64(usage.Quota))
		g.add(storeRevision, float64(usage.Revision))
	}
	for _, m := range g {
		out <- m
	}
}

type gauges []prometheus.Metric

func (g *gauges) add(d *prometheus.Desc, value float64, labels ...string) {
	*g = append(*g, prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...))
}

func (g *gauges) fleet(f *state.Fleet) error {
	g.add(revision, float64(f.Head.Number))
	g.add(unplaced, float64(len(f.Members(""))))
	for _, p := range view.Pools(f, "", time.Now()) {
		for d, count := range map[*prometheus.Desc]int32{
			poolNodes: p.GetNodeCount(), poolUpdated: p.GetUpdatedCount(), poolUpdating: p.GetUpdatingCount(),
			poolFailed: p.GetFailedCount(), poolOffline: p.GetOfflineCount(), poolLimit: p.GetMaxUnavailable(),
		} {
			g.add(d, float64(count), p.GetName())
		}
		g.add(poolHalted, one(p.GetHalted()), p.GetName())
		for _, condition := range p.GetConditions() {
			g.add(poolCondition, one(condition.GetStatus()), p.GetName(), condition.GetType())
		}
	}
	for name, n := range f.Nodes {
		if slot := n.GetSlot(); slot != nil {
			g.add(slotSince, float64(slot.GetTime().GetSeconds()), name, n.Pool)
		}
		if paths := n.GetReport().GetDrifted(); len(paths) > 0 {
			g.add(drifted, float64(len(paths)), name, n.Pool)
		}
		if d := problems[f.Problem(n)]; d != nil {
			g.add(d, 1, name, n.Pool)
		}
	}
	return nil
}

func one(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
