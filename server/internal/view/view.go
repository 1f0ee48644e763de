// Package view turns the fleet's records into what the API shows. It does no I/O.
package view

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// Pools returns the status of every pool in a scope, or of the named one, by name.
func (a Audience) Pools(f *fleet.Fleet, scope access.Scope, name string, now time.Time) []*pb.Pool {
	var pools []*pb.Pool
	candidates := f.Head.Catalog.GetPools()
	if name != "" {
		candidates = []*record.Pool{f.Head.Pools[name]}
	}
	for _, pool := range candidates {
		if own := pool.GetSpec().GetName(); pool != nil && scope.Has(own) {
			pools = append(pools, a.Pool(f, own, now))
		}
	}
	return pools
}

// Pool returns a pool's status.
func (a Audience) Pool(f *fleet.Fleet, name string, now time.Time) *pb.Pool {
	p, d := a.decide(f, name, now)
	pool := &pb.Pool{
		Name: name, Target: p.Target.Name, Current: f.Progress[name].GetCompleted().GetName(), Spec: f.Head.Pools[name].GetSpec(),
		NodeCount: int32(len(p.Nodes)), UpdatedCount: int32(d.Updated), UpdatingCount: int32(d.Updating),
		FailedCount: int32(len(p.Failures)), OfflineCount: int32(d.Offline), BlockedCount: int32(d.Blocked),
		MaxUnavailable: int32(d.Limit), Paused: p.Pause() != "", Halted: d.Halted, Message: d.Message(),
		HeldCount: int32(d.Held), Step: int32(d.Step), AwaitingApproval: d.Approvable,
		AheadOfBackup: d.Hold == rollout.AheadOfBackup,
	}
	if !d.Finished {
		pool.Patch = f.Progress[name].GetPatch()
	}
	for _, n := range d.Holders() {
		pool.Slots = append(pool.Slots, &pb.Slot{
			Node: n.Name, GrantTime: timestamppb.New(n.SlotSince), Phase: n.Attempt.Phase, PhaseTime: timestamppb.New(n.Attempt.Since),
			Message: join(rollout.Doing(n), d.Remedy(n)), Overdue: d.Overdue(n),
		})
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
		hold(updated, string(d.Reason), pool.GetMessage())
	} else {
		pool.Reboot = f.Progress[name].GetReboot()
		hold(updating, string(d.Reason), pool.GetMessage())
	}
	hold(degraded, "NodesFailed", p.Failed())
	if d.Blocked > 0 {
		hold(degraded, string(rollout.NodesBlocked), d.Blockage())
	}
	hold(held, "ReleaseIncomplete", p.ReleaseHold)
	hold(held, string(rollout.Paused), p.Pause())
	hold(held, string(d.Hold), d.Holding())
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

// Nodes returns the status of the nodes with a name or in a pool, by name. An empty filter passes all in the scope.
func (a Audience) Nodes(f *fleet.Fleet, scope access.Scope, name, pool string, now time.Time) []*pb.Node {
	return slices.Collect(a.NodesAfter(f, scope, name, pool, "", now))
}

// NodesAfter is Nodes for those whose names sort after a name. It works out a node's status only when that is asked for.
func (a Audience) NodesAfter(f *fleet.Fleet, scope access.Scope, name, pool, after string, now time.Time) iter.Seq[*pb.Node] {
	candidates := f.Nodes
	if name != "" {
		candidates = map[string]*fleet.Node{name: f.Nodes[name]}
	}
	var names []string
	for name, n := range candidates {
		if n != nil && name > after && (pool == "" || n.Pool == pool) && scope.Has(n.Pool) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return func(yield func(*pb.Node) bool) {
		decisions := map[string]*rollout.Decision{}
		for _, name := range names {
			n := f.Nodes[name]
			if decisions[n.Pool] == nil {
				_, decisions[n.Pool] = a.decide(f, n.Pool, now)
			}
			if !yield(a.status(f, decisions[n.Pool], n)) {
				return
			}
		}
	}
}

func (a Audience) status(f *fleet.Fleet, d *rollout.Decision, n *fleet.Node) *pb.Node {
	seen, last, target := *a.node(new(f.RolloutNode(n, n.Pool))), fleet.LastEvent(n.GetAttempt()), f.Target(n.Pool)
	failed, inventory := f.Failure(n) != nil, f.Inventory(n)
	out := &pb.Node{
		Name: n.GetName(), Pool: n.Pool, Labels: fleet.Labels(n.Node), Current: n.GetCurrent().GetName(), Target: target.GetName(),
		Phase: last.GetPhase(), PhaseTime: last.GetTime(), Connected: seen.Connected, SlotPool: n.GetSlot().GetPool(),
		Cost: cmp.Or(Editors.Plan(f, n).GetCost(), n.GetAttempt().GetCost()), FailingChecks: n.GetAttempt().GetFailingChecks(), Failed: failed,
		Problem: f.Problem(n), Version: n.GetVersion(), BootId: n.GetBootId(),
		Capabilities: brief(n.GetCapabilities()), JoinTime: n.GetJoinTime(), Drifted: n.GetReport().GetDrifted(), NotReady: seen.NotReady,
		HeldBy: seen.HeldBy, Unhealthy: seen.Report.GetUnhealthy(), RebootPending: f.Reboot(n) != nil,
		TwoMachines: seen.Identity == rollout.TwoMachines, PatchPending: f.PatchPending(n), Updaters: inventory.GetUpdaters(),
		Facts: f.Facts(n), Repair: fleet.OwedRepair(n.Node),
		UpgradeCount: inventory.GetUpgrades(), SecurityUpgradeCount: inventory.GetSecurityUpgrades(), InputsPending: f.InputsPending(n),
	}
	if seen.Current != "" && fleet.ConfigHash(seen.Current) == fleet.ConfigHash(seen.Want.Hash) {
		out.Current = target.GetName()
	}
	switch {
	case n.GetWithheld() && !seen.Slot:
		out.Message = join(rollout.Hold(&seen), "it is served nothing, as Kubernetes' labels have changed its pool; `lockstep audit` says how")
	case seen.HeldBy == fleet.Restorer && n.GetCurrent() != nil && fleet.RenderedFor(n.GetCurrent()) != n.Pool:
		out.Message = join("it runs a config of pool "+fleet.RenderedFor(n.GetCurrent())+", so give it that pool's labels first",
			rollout.Hold(&seen), n.Unplaced)
	case n.Pool != "":
		out.Message = d.Explain(&seen)
	case seen.Slot:
		out.Message = join(rollout.Conflict(&seen), rollout.Doing(&seen), "then "+n.Unplaced)
	default:
		out.Message = join(rollout.Hold(&seen), rollout.Conflict(&seen), n.Unplaced)
	}
	if out.GetRepair() != "" && !seen.Slot {
		out.Message = join(out.GetMessage(), "a repair is asked for")
	}
	return out
}

// brief leaves out a node's findings, which would swell a list.
func brief(can *pb.Capabilities) *pb.Capabilities {
	if len(can.GetUnusual()) == 0 {
		return can
	}
	can = proto.CloneOf(can)
	can.Unusual = nil
	return can
}
