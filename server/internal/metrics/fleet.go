package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

var (
	// The alert rules take this one as the sign that some server reports the fleet.
	revision = describe("revision", "The number of the latest revision.")
	unplaced = describe("unplaced_nodes", "Nodes that are in no pool.")
	backup   = describe("backup_time_seconds", "When the last backup was taken; 0 if there has been none.")

	userStart  = describe("user_start_time_seconds", "When the user's credentials were made, if they still work.", "user")
	userExpiry = describe("user_expiry_time_seconds", "When the user's credentials expire, if they still work.", "user")

	poolNodes     = describe("pool_nodes", "Nodes in the pool.", "pool")
	poolUpdated   = describe("pool_updated_nodes", "Nodes that are done on the pool's target.", "pool")
	poolUpdating  = describe("pool_updating_nodes", "Nodes that hold a slot.", "pool")
	poolFailed    = describe("pool_failed_nodes", "Failures on record for the pool's target.", "pool")
	poolOffline   = describe("pool_offline_nodes", "Nodes that are not connected.", "pool")
	poolBlocked   = describe("pool_blocked_nodes", "Nodes that cannot take the pool's target, other than held ones.", "pool")
	poolDrifted   = describe("pool_drifted_nodes", "Nodes that report drift.", "pool")
	poolHeld      = describe("pool_held_nodes", "Nodes that are held.", "pool")
	poolLimit     = describe("pool_max_unavailable", "How many nodes may be unavailable at once.", "pool")
	poolHalted    = describe("pool_halted", "1 if failures have stopped the pool's rollout.", "pool")
	poolCondition = describe("pool_condition", "1 if the pool's condition holds.", "pool", "condition")
	poolWaiting   = describe("pool_waiting", "1 while the pool has something to roll out, and waits for this reason.", "pool", "reason")

	poolUpgrades = describe("pool_waiting_upgrades", "Upgrades of packages that wait, summed over the pool's nodes.", "pool", "security")

	slotSince  = describe("node_slot_start_time_seconds", "When the node was granted the slot that it holds.", "node", "pool")
	phaseSince = describe("node_phase_start_time_seconds", "Since when the node has held its slot in this phase.", "node", "pool", "phase")
	drifted    = describe("node_drifted_paths", "Managed paths of the node that were changed by other means.", "node", "pool")
	cloned     = describe("node_two_machines", "1 while two machines have the node's identity.", "node", "pool")
	problems   = map[pb.Problem]*prometheus.Desc{
		pb.Problem_PROBLEM_BLOCKED:          describe("node_blocked", "1 while the node cannot take its target.", "node", "pool"),
		pb.Problem_PROBLEM_DRAIN_FAILING:    describe("node_drain_failing", "1 while the node's drain is failing.", "node", "pool"),
		pb.Problem_PROBLEM_UNDRAIN_FAILING:  describe("node_undrain_failing", "1 while the node's undrain is failing.", "node", "pool"),
		pb.Problem_PROBLEM_ROLLBACK_FAILING: describe("node_rollback_failing", "1 while the node's rollback is failing.", "node", "pool"),
		pb.Problem_PROBLEM_POSTPONED:        describe("node_postponed", "1 while the node has put its update off.", "node", "pool"),
		pb.Problem_PROBLEM_STUCK:            describe("node_stuck", "1 while the node's daemon is stuck.", "node", "pool"),
	}
)

func (g *gauges) fleet(f *fleet.Fleet, now time.Time) {
	g.add(revision, float64(f.Head.Number))
	g.add(unplaced, float64(len(f.Members(""))))
	g.add(backup, float64(f.Epoch.GetBackupTime().GetSeconds()))
	for name, user := range f.Users {
		// The data directory's admin has no expiry on record, since the servers renew it.
		if info := user.GetInfo(); info.GetRevokedBy() == "" && info.GetExpireTime().AsTime().After(now) {
			g.add(userStart, float64(info.GetCreateTime().GetSeconds()), name)
			g.add(userExpiry, float64(info.GetExpireTime().GetSeconds()), name)
		}
	}
	for _, p := range view.Viewers.Pools(f, nil, "", now) {
		g.pool(p)
		g.upgrades(f, p.GetName())
	}
	g.waiting(f, now)
	g.receivers(f)
	for _, n := range f.Nodes {
		g.node(f, n)
	}
}

func (g *gauges) pool(p *pb.Pool) {
	for d, count := range map[*prometheus.Desc]int32{
		poolNodes: p.GetNodeCount(), poolUpdated: p.GetUpdatedCount(), poolUpdating: p.GetUpdatingCount(),
		poolFailed: p.GetFailedCount(), poolOffline: p.GetOfflineCount(), poolBlocked: p.GetBlockedCount(),
		poolDrifted: p.GetDriftedCount(), poolHeld: p.GetHeldCount(), poolLimit: p.GetMaxUnavailable(),
	} {
		g.add(d, float64(count), p.GetName())
	}
	g.add(poolHalted, one(p.GetHalted()), p.GetName())
	for _, condition := range p.GetConditions() {
		g.add(poolCondition, one(condition.GetStatus()), p.GetName(), condition.GetType())
	}
}

func (g *gauges) upgrades(f *fleet.Fleet, pool string) {
	var all, security float64
	for _, n := range f.Members(pool) {
		all += float64(f.Inventory(n).GetUpgrades())
		security += float64(f.Inventory(n).GetSecurityUpgrades())
	}
	g.add(poolUpgrades, security, pool, "true")
	g.add(poolUpgrades, all-security, pool, "false")
}

func (g *gauges) waiting(f *fleet.Fleet, now time.Time) {
	decisions, awaited := map[*rollout.Pool]*rollout.Decision{}, map[string]bool{}
	for name := range f.Head.Pools {
		p, d := f.Decide(name, now)
		if decisions[p] = d; d.Reason == rollout.WaitingForPools {
			for _, first := range p.Upstream {
				awaited[first] = true
			}
		}
	}
	for p, d := range decisions {
		for _, reason := range waits(p, d, awaited[p.Name]) {
			g.add(poolWaiting, 1, p.Name, string(reason))
		}
	}
}

// waits says why a pool with something to roll out does not move. Unlike the condition Held, it is empty for an idle pool
// that is paused. A pool whose nodes are all updated waits for its last steps only if another pool waits for it.
func waits(p *rollout.Pool, d *rollout.Decision, awaited bool) (reasons []rollout.Reason) {
	reason := d.Reason
	if reason == rollout.Complete && awaited && d.Hold != "" {
		reason = d.Hold
	}
	switch {
	case len(p.Nodes) == 0:
		return nil
	case reason == rollout.Complete, reason == rollout.RollingOut, reason == rollout.Retrying && d.Updating > 0:
	case reason == rollout.Soaking && d.AwaitsHealth:
		reasons = append(reasons, rollout.WaitingForNodes)
	case reason == rollout.Soaking && !d.Progress.Soaking:
		// A soak that has stopped for an offline node does not end by itself.
		reasons = append(reasons, rollout.NodesOffline)
	default:
		reasons = append(reasons, reason)
	}
	if p.ReleaseHold != "" {
		reasons = append(reasons, rollout.NoTarget)
	}
	return slices.Compact(reasons)
}

// node adds nothing for a node with no slot and no problem, so that the number of series does not grow with the fleet.
func (g *gauges) node(f *fleet.Fleet, n *fleet.Node) {
	name := n.GetName()
	if slot := n.GetSlot(); slot != nil {
		granted, last := slot.GetTime().GetSeconds(), fleet.LastEvent(n.GetAttempt())
		g.add(slotSince, float64(granted), name, n.Pool)
		// A node that is found out of service gets a slot long after its last phase.
		g.add(phaseSince, float64(max(granted, last.GetTime().GetSeconds())), name, n.Pool, phase.Name(last.GetPhase()))
	}
	if paths := n.GetReport().GetDrifted(); len(paths) > 0 {
		g.add(drifted, float64(len(paths)), name, n.Pool)
	}
	if n.GetConflict().GetProven() {
		g.add(cloned, 1, name, n.Pool)
	}
	if d := problems[f.Problem(n)]; d != nil {
		g.add(d, 1, name, n.Pool)
	}
}
