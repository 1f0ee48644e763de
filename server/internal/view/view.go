// Package view turns the fleet's records into what the API shows. It does no I/O.
package view

import (
	"cmp"
	"slices"
	"strings"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// Pools returns the status of every pool, or of the named one, by name.
func Pools(f *state.Fleet, name string, now time.Time) []*pb.Pool {
	var pools []*pb.Pool
	for _, pool := range f.Head.Catalog.GetPools() {
		if own := pool.GetSpec().GetName(); name == "" || name == own {
			pools = append(pools, Pool(f, own, now))
		}
	}
	return pools
}

// Pool returns a pool's status.
func Pool(f *state.Fleet, name string, now time.Time) *pb.Pool {
	p := f.Rollout(name)
	d := rollout.Decide(p, now)
	pool := &pb.Pool{
		Name: name, Target: p.Target.Name, Current: f.Progress[name].GetCompleted().GetName(), Spec: f.Head.Pools[name].GetSpec(),
		NodeCount: int32(len(p.Nodes)), UpdatedCount: int32(d.Updated), UpdatingCount: int32(d.Updating),
		FailedCount: int32(len(p.Failures)), OfflineCount: int32(d.Offline), BlockedCount: int32(d.Blocked),
		MaxUnavailable: int32(d.Limit), Paused: p.Pause() != "", Halted: d.Halted, Message: d.Message,
	}
	firstBoot, why := f.FirstBoot(name, d)
	pool.FirstBoot, pool.FirstBootMessage = firstBoot.GetName(), why
	for _, n := range p.Nodes {
		if len(n.Report.GetDrifted()) > 0 {
			pool.DriftedCount++
		}
	}
	updated, updating := &pb.Condition{Type: "Updated"}, &pb.Condition{Type: "Updating"}
	degraded, held := &pb.Condition{Type: "Degraded"}, &pb.Condition{Type: "Held"}
	if d.Reason == rollout.Complete {
		pool.Current = pool.GetTarget()
		hold(updated, string(d.Reason), d.Message)
	} else {
		hold(updating, string(d.Reason), d.Message)
	}
	hold(degraded, "NodesFailed", p.Failed())
	if d.Blocked > 0 {
		hold(degraded, string(rollout.NodesBlocked), p.Blockage())
	}
	hold(held, "ReleaseIncomplete", p.ReleaseHold)
	hold(held, string(rollout.Paused), p.Pause())
	pool.Conditions = []*pb.Condition{updated, updating, degraded, held}
	return pool
}

// hold makes a condition true if there is a message. The first reason stands, and messages add up.
func hold(c *pb.Condition, reason, message string) {
	if message != "" {
		c.Status, c.Reason, c.Message = true, cmp.Or(c.GetReason(), reason), join(c.GetMessage(), message)
	}
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; ")
}

// Nodes returns the status of the nodes with a name or in a pool, by name. An empty filter passes all.
func Nodes(f *state.Fleet, name, pool string) []*pb.Node {
	candidates := f.Nodes
	if name != "" {
		candidates = map[string]*state.Node{name: f.Nodes[name]}
	}
	policies := map[string]*rollout.Pool{}
	var nodes []*pb.Node
	for _, n := range candidates {
		if n == nil || pool != "" && n.Pool != pool {
			continue
		}
		if policies[n.Pool] == nil {
			policies[n.Pool] = f.Policy(n.Pool)
		}
		nodes = append(nodes, node(f, policies[n.Pool], n))
	}
	slices.SortFunc(nodes, func(a, b *pb.Node) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return nodes
}

func node(f *state.Fleet, p *rollout.Pool, n *state.Node) *pb.Node {
	seen, last := f.RolloutNode(n), state.LastEvent(n.GetAttempt())
	_, failed := p.Failures[n.GetName()]
	out := &pb.Node{
		Name: n.GetName(), Pool: n.Pool, Labels: state.Labels(n.Node), Current: n.GetCurrent().GetName(), Target: p.Target.Name,
		Phase: last.GetPhase(), PhaseTime: last.GetTime(), Connected: seen.Connected, SlotPool: n.GetSlot().GetPool(),
		Cost: n.GetAttempt().GetCost(), FailingChecks: n.GetAttempt().GetFailingChecks(), Failed: failed,
		Problem: f.Problem(n), Version: n.GetVersion(), BootId: n.GetBootId(),
		Capabilities: n.GetCapabilities(), JoinTime: n.GetJoinTime(), Drifted: n.GetReport().GetDrifted(), NotReady: seen.NotReady,
	}
	if seen.Current != "" && seen.Current == p.Target.Hash {
		out.Current = p.Target.Name
	}
	switch {
	case n.Pool != "":
		out.Message = p.Explain(&seen)
	case seen.Slot:
		out.Message = join(p.Explain(&seen), "then "+n.Unplaced)
	default:
		out.Message = n.Unplaced
	}
	return out
}
