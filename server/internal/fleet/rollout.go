package fleet

import (
	"cmp"
	"slices"
	"time"
	"unique"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

const zoneLabel = "topology.kubernetes.io/zone"

// Decide looks at a pool for someone who is not the leader.
func (f *Fleet) Decide(pool string, now time.Time) (*rollout.Pool, *rollout.Decision) {
	p := f.AsOf(pool, now)
	return p, rollout.Decide(p, now)
}

// AsOf is Rollout for someone who is not the leader, and so goes by the wall clock for a soak.
func (f *Fleet) AsOf(pool string, now time.Time) *rollout.Pool {
	p := f.Rollout(pool, now)
	if since := f.Steps(pool).GetSoakTime(); p.Progress.Soaking {
		// Only the leader ends a soak, so for everyone else it has a moment left.
		soak := f.policy(pool).GetSteps()[p.Progress.Passed].GetSoak().AsDuration()
		p.Progress.Soaked = min(p.Progress.Soaked+max(now.Sub(since.AsTime()), 0), soak-1)
	}
	return p
}

// Rollout returns a pool as the rollout core takes it. A soak is as far as it was when it was last noted.
func (f *Fleet) Rollout(pool string, now time.Time) *rollout.Pool {
	p := f.alone(pool)
	p.OtherControlPlane = f.controlPlaneOutside(pool)
	// An undo follows no other pool, but a target that has yet to finish still does.
	if undoesOnly := p.Task.Kind == rollout.Undo && f.targetFinished(pool); !f.finished(pool) && !undoesOnly {
		seen := map[string]bool{pool: true}
		for queue := slices.Clone(p.Policy.GetAfter()); len(queue) > 0; queue = queue[1:] {
			if name := queue[0]; !seen[name] {
				seen[name], queue = true, append(queue, f.policy(name).GetAfter()...)
				// A pool that is held for half a release has yet to see what the other half is for.
				if f.Head.Pools[name].GetHeld() != "" || f.holdsBack(name, p.Task, now) {
					p.Upstream = append(p.Upstream, name)
				}
			}
		}
	}
	return p
}

// holdsBack says whether a pool keeps one that comes after it waiting. Its patch holds back only a patch or a rolling reboot, and
// does so until the leader has ended it, which is when its versions go on record.
func (f *Fleet) holdsBack(pool string, later rollout.Task, now time.Time) bool {
	switch patching := f.Progress[pool].GetPatch() != nil; {
	case patching && later.HasSteps():
		return true
	case f.targetFinished(pool) && f.Progress[pool].GetReboot() == nil:
		return false
	}
	return !rollout.Decide(f.alone(pool), now).TargetFinished
}

// WaitingOnFailure returns the pools that come after a pool whose target has failed, and have nodes that are yet to take their own.
func (f *Fleet) WaitingOnFailure(pool string) []string {
	if len(f.Failures[f.Latch(pool)]) == 0 {
		return nil
	}
	return slices.DeleteFunc(f.Downstream(pool), func(later string) bool { return len(f.members[later]) == 0 || f.targetFinished(later) })
}

// finished says whether a pool's rollout has been noted as finished. What its nodes do afterwards does not undo that.
func (f *Fleet) finished(pool string) bool {
	return f.targetFinished(pool) && !HasTask(f.Progress[pool])
}

func (f *Fleet) targetFinished(pool string) bool {
	revision := f.Progress[pool].GetFinishedRevision()
	return revision != 0 && revision == f.Head.Pools[pool].GetTargetRevision() &&
		f.Progress[pool].GetFinishedHash() == BeyondConfig(f.Target(pool).GetHash())
}

func (f *Fleet) policy(pool string) *pb.RolloutPolicy {
	return f.Head.Pools[pool].GetSpec().GetRollout()
}

// alone is Rollout without a look at other pools.
func (f *Fleet) alone(pool string) *rollout.Pool {
	rec, steps := f.Head.Pools[pool], f.Steps(pool)
	p := &rollout.Pool{
		Name: pool, Target: ref(f.Target(pool)), ReleaseHold: rec.GetHeld(), Task: f.Task(pool), PatchWaits: f.patchWaits(pool),
		MaxUnavailable: rec.GetSpec().GetMaxUnavailable(), Policy: f.policy(pool), Windows: f.Head.windows[pool],
		SpecPaused: rec.GetSpec().GetPaused(), PausedBy: f.Progress[pool].GetPausedBy(),
		Proven: f.Proven(pool), PerNode: rec.GetNeeds() != nil, Rotation: f.rotation(pool),
		OnlySecrets: sameButForSecrets(f.Progress[pool].GetProvenHash(), f.Target(pool).GetHash()),
		Progress: rollout.Progress{
			Passed: f.passed(pool), Approved: int(steps.GetApproved()), Soaked: steps.GetSoaked().AsDuration(),
			Soaking: steps.GetSoakTime() != nil && f.Stepping(pool), HealthRequest: steps.GetHealthRequest(),
		},
		Failures: map[string]rollout.Failure{},
	}
	for name, failure := range f.PoolFailures(pool) {
		p.Failures[name] = rollout.Failure{
			Message: failure.GetMessage(), Retry: failure.GetRetry(), OfPatch: f.Failures[f.Latch(pool)][name] == nil,
		}
	}
	if pool == "" {
		return p
	}
	p.Nodes = slices.Clone(f.rosters[pool])
	for _, n := range f.slots[pool] {
		if n.Pool != pool {
			p.Movers = append(p.Movers, new(f.RolloutNode(n, pool)))
		}
	}
	return p
}

// Steps returns how far a pool's present rollout has come. It is never nil.
func (f *Fleet) Steps(pool string) *record.Steps {
	revision, progress, policy := f.Head.Pools[pool].GetTargetRevision(), f.Progress[pool], f.policy(pool).GetSteps()
	task, hash := f.Task(pool), BeyondConfig(f.Target(pool).GetHash())
	if steps := progress.GetSteps(); steps != nil && steps.GetTargetRevision() == revision && steps.GetTargetHash() == hash &&
		cmp.Or(steps.GetReboot(), steps.GetPatch()) == task.ID && slices.EqualFunc(steps.GetPolicy(), policy, sameStep) {
		return steps
	}
	if task.Kind == rollout.Reboot {
		return &record.Steps{TargetRevision: revision, TargetHash: hash, Reboot: task.ID, Policy: policy}
	}
	return &record.Steps{TargetRevision: revision, TargetHash: hash, Patch: task.ID, Policy: policy}
}

func sameStep(a, b *pb.Step) bool {
	return a.GetNodes().GetValue() == b.GetNodes().GetValue() && a.GetNodes().GetPercent() == b.GetNodes().GetPercent() &&
		a.GetSoak().AsDuration() == b.GetSoak().AsDuration() && a.GetApprove() == b.GetApprove()
}

// Proven says whether a pool's target has no steps to pass, or has passed them.
func (f *Fleet) Proven(pool string) bool {
	return len(f.policy(pool).GetSteps()) == 0 || f.Progress[pool].GetProvenHash() == f.Target(pool).GetHash()
}

func (f *Fleet) passed(pool string) int {
	if !f.Task(pool).HasSteps() && f.Proven(pool) {
		return len(f.policy(pool).GetSteps())
	}
	return int(f.Steps(pool).GetPassed())
}

// Stepping says whether a pool's rollout has steps left.
func (f *Fleet) Stepping(pool string) bool {
	return len(f.policy(pool).GetSteps()) > 0 && f.passed(pool) < len(f.policy(pool).GetSteps())
}

// RolloutNode returns a node as the rollout core takes it, under a pool's policy.
func (f *Fleet) RolloutNode(n *Node, pool string) rollout.Node {
	attempt, last, policy := n.GetAttempt(), LastEvent(n.GetAttempt()), f.policy(pool)
	label := func(key string) string { return cmp.Or(n.GetLabels()[key], n.GetKubernetes().GetLabels()[key]) }
	return rollout.Node{
		Name: n.GetName(), Zone: label(cmp.Or(policy.GetTopology().GetLabel(), zoneLabel)), Order: label(policy.GetOrderBy()),
		Joined: n.GetJoinTime().AsTime(), Connected: f.Connected(n), Orphaned: f.Orphaned(n), HeldBy: n.GetHeldBy(),
		HeldByServer: HeldByServer(n.Node),
		Current:      shared(n.GetCurrent().GetHash()), Want: ref(f.Want(n)),
		Task: f.OwedTask(n), Report: n.GetReport(),
		Upgraded:   n.GetUpgradedBy() != "" && n.GetUpgradedBy() == n.GetPatched(),
		Untried:    ComparePatches(n.GetUpgradedBy(), f.Progress[pool].GetPassedPatch()) > 0,
		LacksPatch: f.lacksPatch(n), Obstacle: f.Obstacle(n), Unaltered: f.unaltered(n), LostSecret: f.LostSecret(n) != nil,
		OwnInputs: n.GetTrial().GetOwnInputs(),
		Moved:     Moved(n.Node) && !sameButForSecrets(n.GetCurrent().GetHash(), f.Want(n).GetHash()),
		Unheard:   n.GetRestored().GetUnheard(), ControlPlane: IsControlPlane(n.Node),
		NotReady: n.GetKubernetes() != nil && !n.GetKubernetes().GetReady() && f.UsesKubernetes(n),
		Slot:     n.GetSlot() != nil, SlotSince: n.GetSlot().GetTime().AsTime(),
		OnlyChanges: ReportsOnlyChanges(n.Node), Answered: answered(n), Postponed: postponed(n),
		Identity: identity(n.GetConflict()), OtherOut: n.GetConflict().GetOutOfService(),
		Attempt: rollout.Attempt{
			Target: ref(attempt.GetTarget()), Task: cmp.Or(attempt.GetReboot(), attempt.GetPatch()),
			Phase: last.GetPhase(), Since: last.GetTime().AsTime(), Cost: attempt.GetCost(),
			Released: attempt.GetReleasedBy() != "", GrantedIll: attempt.GetGrantedIll(),
			Mismatched: f.Mismatch(n) != "" || f.predatesRetry(n) || attempt.GetRepair() != OwedRepair(n.Node),
		},
	}
}

// answered returns the health request that a node has last answered.
func answered(n *Node) int64 {
	if ReportsOnlyChanges(n.Node) {
		return n.GetHeartbeatAfter()
	}
	return n.GetReport().GetHealthRequest()
}

func postponed(n *Node) time.Time {
	if n.GetPostponeTime() == nil {
		return time.Time{}
	}
	return n.GetPostponeTime().AsTime()
}

func identity(conflict *record.Conflict) rollout.Identity {
	switch {
	case conflict == nil:
		return rollout.OneMachine
	case conflict.GetProven():
		return rollout.TwoMachines
	}
	return rollout.Unsure
}

func ref(r *pb.RenderedRef) rollout.Ref {
	return rollout.Ref{Name: shared(r.GetName()), Hash: shared(r.GetHash())}
}

// shared lets thousands of nodes name one config with the same bytes, which a decision then finds in the CPU's cache.
func shared(s string) string {
	if BeyondConfig(s) != "" { // It is probably one node's alone.
		return s
	}
	return unique.Make(s).Value()
}

// FirstBoot returns what a pool's new machines get, or nil, and why. They take no slot, so they get no target that the pool's
// rollout has yet to prove.
func (f *Fleet) FirstBoot(pool string, d *rollout.Decision) (config *pb.RenderedRef, why string) {
	target, progress := f.Target(pool), f.Progress[pool]
	completed, stepped := progress.GetCompleted(), len(f.policy(pool).GetSteps()) > 0
	switch {
	case target == nil:
		return nil, "the pool has no target"
	case len(f.members[pool]) == 0:
		return target, "the target, as the pool has no nodes to try it on"
	case d.Finished || completed.GetHash() == target.GetHash():
		return target, "the target, which the pool has completed"
	case stepped && progress.GetProvenHash() == target.GetHash() && !d.Halted:
		return target, "the target, which has passed the pool's steps"
	case completed == nil:
		return nil, "the pool has yet to complete a config"
	case stepped:
		return completed, "the last completed config, until the target passes the pool's steps"
	}
	return completed, "the last completed config, until the pool completes its target"
}
