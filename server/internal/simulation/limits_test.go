package simulation

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

func share(amount *pb.Amount, of int) int {
	if amount.GetPercent() {
		return of * int(amount.GetValue()) / 100
	}
	return int(amount.GetValue())
}

func howMany(f *fleet.Fleet, are func(*fleet.Node) bool) (count int) {
	for _, n := range f.Nodes {
		if are(n) {
			count++
		}
	}
	return count
}

func counts(n *fleet.Node, pool string) bool { return n.Pool == pool && n.GetHeldBy() == "" }

func hasTarget(f *fleet.Fleet, n *fleet.Node) bool {
	return n.GetCurrent().GetHash() == f.Want(n).GetHash()
}

func arrived(f *fleet.Fleet, n *fleet.Node) bool { return hasTarget(f, n) && f.OwedTask(n) == "" }

// nothingToUpgrade says whether a node has done its part in its pool's patch, and none of its libraries changed.
func (r *run) nothingToUpgrade(f *fleet.Fleet, n *fleet.Node) bool {
	task := f.Task(n.Pool)
	return task.Kind == rollout.Patch && n.GetPatched() == task.ID && r.upgradedBy[n.GetName()] != task.ID && hasTarget(f, n)
}

// hasUntried says whether a patch has changed a node's libraries since the last one that passed in its pool.
func (r *run) hasUntried(f *fleet.Fleet, n *fleet.Node) bool {
	by := r.upgradedBy[n.GetName()]
	return by != "" && (by == f.Task(n.Pool).ID || fleet.ComparePatches(by, f.Progress[n.Pool].GetPassedPatch()) > 0)
}

// failed says whether a node has failed on a pool's target or on a patch, and if so, whether it may try again.
func (r *run) failed(f *fleet.Fleet, pool, patch, node string) (failed, retry bool) {
	retry = true
	for _, latch := range []fleet.Latch{f.Latch(pool), {Pool: pool, Patch: patch}} {
		if may, found := r.failures[failure{latch, node}]; found {
			failed, retry = true, retry && (may || r.wantsAnother(f, failure{latch, node}))
		}
	}
	return failed, failed && retry
}

// stepSize is among all nodes, or among those that a rolling reboot or a patch has not spared. The leader may have seen either.
func (r *run) stepSize(f *fleet.Fleet, pool string, step *pb.Step, all bool) int {
	if !all && f.Head.Pools[pool].GetSpec().GetRollout().GetOrderBy() != "" && howMany(f, func(n *fleet.Node) bool { return n.GetHeldBy() != "" }) > 0 {
		return 1 // Held nodes may keep their places.
	}
	reboot := f.Progress[pool].GetReboot().GetId()
	size := howMany(f, func(n *fleet.Node) bool {
		spared := reboot != "" && n.GetRebooted() == reboot && n.GetAttempt().GetCost() == pb.Cost_COST_UNCHANGED
		spared = spared || r.nothingToUpgrade(f, n) || r.unaltered(f, n)
		return counts(n, pool) && (all || !spared)
	})
	return max(min(share(step.GetNodes(), size), size), 1)
}

// targetRound is a pool's present round, without its steps and its task.
func targetRound(f *fleet.Fleet, pool string) round {
	return round{pool: pool, revision: f.Head.Pools[pool].GetTargetRevision(), hash: f.Target(pool).GetHash()}
}

// checkPool checks what status says of a pool (P3), and each step that it passes (P6).
func (r *run) checkPool(f *fleet.Fleet, pool string, why cause) {
	if f.Head.Pools[pool] == nil {
		return
	}
	policy, now := f.Head.Pools[pool].GetSpec().GetRollout(), roundOf(f, pool)
	_, d := f.Decide(pool, sim.Epoch)
	holders := howMany(f, func(n *fleet.Node) bool { return n.Pool == pool && n.GetSlot() != nil })
	done := howMany(f, func(n *fleet.Node) bool { return counts(n, pool) && arrived(f, n) && n.GetSlot() == nil })
	if d.Updating != holders || d.Updated > done {
		r.Violatef("P3: status has %d updating and %d updated in %s, and the records %d and %d", d.Updating, d.Updated, pool, holders, done)
	}
	ignores := policy.GetOfflineNodes() == pb.OfflinePolicy_OFFLINE_POLICY_IGNORE
	if howMany(f, func(n *fleet.Node) bool {
		return counts(n, pool) && !hasTarget(f, n) && (!ignores || n.GetSession() != nil)
	}) == 0 {
		r.completed[targetRound(f, pool)] = true
	}

	if patch := f.Progress[pool].GetPatch().GetId(); howMany(f, func(n *fleet.Node) bool {
		return counts(n, pool) && n.GetPatched() != patch && (!ignores || n.GetSession() != nil)
	}) == 0 {
		r.completed[round{pool: pool, task: rollout.Task{ID: patch}}] = true
	}

	if _, known := r.entered[now]; !known {
		r.entered[now] = r.Now
	}
	// The commit in which a target passes its last step also begins the round of a patch that waited for that.
	if steps := f.Progress[pool].GetSteps(); why.kind == byLeader && now.task.Kind == rollout.Patch &&
		steps.GetTargetRevision() == now.revision && steps.GetTargetHash() == fleet.BeyondConfig(now.hash) && steps.GetPatch()+steps.GetReboot() == "" {
		before := round{pool: pool, steps: spell(steps.GetPolicy()), revision: now.revision, hash: now.hash}
		r.passed[before] = int(steps.GetPassed())
	}
	r.watchSoak(f, now)
	for ; r.passed[now] < int(f.Steps(pool).GetPassed()); r.passed[now], r.entered[now] = r.passed[now]+1, r.Now {
		number := r.passed[now] + 1
		switch step := policy.GetSteps()[number-1]; {
		case why.kind != byLeader:
			r.Violatef("P6: %s passed a step of %s", why.kind, pool)
		case r.everProven[fleet.Latch{Pool: pool, Hash: f.Target(pool).GetHash()}] && !now.task.HasSteps():
		case howMany(f, func(n *fleet.Node) bool { return counts(n, pool) && !r.unaltered(f, n) }) == 0: // There is nothing to judge.
		case howMany(f, func(n *fleet.Node) bool { return counts(n, pool) && arrived(f, n) && r.tried[n.GetName()] }) == 0 &&
			!now.task.HasSteps():
			r.Violatef("P6: %s passed step %d with nodes that the change did not alter", pool, number)
		case howMany(f, func(n *fleet.Node) bool { return counts(n, pool) && arrived(f, n) && r.hasUntried(f, n) }) == 0 &&
			now.task.Kind == rollout.Patch:
			r.Violatef("P6: %s passed step %d with nodes that had nothing to upgrade", pool, number)
		case howMany(f, func(n *fleet.Node) bool { return counts(n, pool) && arrived(f, n) }) < r.stepSize(f, pool, step, false):
			r.Violatef("P6: %s passed step %d with too few nodes", pool, number)
		case howMany(f, func(n *fleet.Node) bool {
			return counts(n, pool) && arrived(f, n) && n.GetReport().GetUnhealthy() == ""
		}) < r.stepSize(f, pool, step, false):
			r.Violatef("P6: %s passed step %d with an unhealthy node", pool, number)
		case r.Now-r.entered[now] < step.GetSoak().AsDuration():
			r.Violatef("P6: %s passed step %d after %s of its soak", pool, number, r.Now-r.entered[now])
		case step.GetApprove() && !r.approvals[approval{now, int32(number)}]:
			r.Violatef("P6: %s passed step %d with no approval", pool, number)
		default:
			r.checkEvidence(now, number, step)
		}
		delete(r.soaks, now)
	}
	r.watchSoak(f, now)
	if hash := f.Progress[pool].GetProvenHash(); hash != "" {
		r.everProven[fleet.Latch{Pool: pool, Hash: hash}] = true
	}
}

// checkGrant holds a grant against the store as it is when the grant commits, whatever the leader saw.
func (r *run) checkGrant(f *fleet.Fleet, n *fleet.Node, why cause) {
	pool, name := n.Pool, n.GetName()
	spec, latch := f.Head.Pools[pool].GetSpec(), f.Latch(pool)
	policy, size := spec.GetRollout(), howMany(f, func(m *fleet.Node) bool { return counts(m, pool) })
	broken := func(limit string) {
		r.Violatef("%s: %s was granted %s against it", limit, name, n.GetAttempt().GetTarget().GetName())
	}

	failed := 0
	for _, other := range r.names {
		if did, retry := r.failed(f, pool, n.GetAttempt().GetPatch(), other); did && !retry {
			failed++
		}
	}
	hasFailed, retry := r.failed(f, pool, n.GetAttempt().GetPatch(), name)
	switch {
	case pool == "" || n.GetAttempt().GetPool() != pool || n.GetAttempt().GetPoolTarget() != latch.Hash ||
		n.GetAttempt().GetTarget().GetHash() != f.Want(n).GetHash():
		broken("the target")
	case f.Progress[pool].GetPausedBy() != "":
		broken("the pause")
	case n.GetHeldBy() != "":
		broken("the hold")
	case n.GetConflict() != nil:
		broken("the conflict over its identity")
	case !retry && (hasFailed || failed > share(policy.GetMaxFailures(), size)):
		broken("maxFailures")
	}
	onlyUndoes := f.Task(pool).Kind == rollout.Undo && hasTarget(f, n)
	// A node that is late with the target takes that apart from the patch.
	beforePatch := f.Task(pool).Kind == rollout.Patch && n.GetAttempt().GetPatch() == ""
	if !arrived(f, n) && !onlyUndoes && !beforePatch {
		r.checkTurn(f, n, broken)
	}
	if !r.newSlot[name] {
		return
	}
	holds := func(m *fleet.Node) bool {
		return m.GetSlot() != nil && (m.Pool == pool || m.GetSlot().GetPool() == pool)
	}
	near := func(m *fleet.Node) bool { return m.GetLabels()["zone"] == n.GetLabels()["zone"] }
	since := why.clock.Sub(sim.Epoch)
	switch {
	case howMany(f, holds) > max(share(spec.GetMaxUnavailable(), size), 1):
		broken("maxUnavailable")
	case policy.GetTopology() != nil && howMany(f, func(m *fleet.Node) bool { return holds(m) && near(m) }) > 1:
		broken("topology.maxUnavailable")
	case policy.GetTopology().GetOneAtATime() && howMany(f, func(m *fleet.Node) bool { return holds(m) && !near(m) }) > 0:
		broken("topology.oneAtATime")
	case len(policy.GetWindows()) > 0 && n.GetAttempt().GetCost() >= pb.Cost_COST_DRAIN && (since < 0 || since >= windowLength):
		broken("windows")
	}
}

// checkTurn checks the limits on who gets a target first.
func (r *run) checkTurn(f *fleet.Fleet, n *fleet.Node, broken func(limit string)) {
	pool := n.Pool
	policy, latch, now := f.Head.Pools[pool].GetSpec().GetRollout(), f.Latch(pool), roundOf(f, pool)
	for _, upstream := range policy.GetAfter() {
		if !r.completed[targetRound(f, upstream)] && !r.completed[targetRound(f, pool)] {
			broken("after")
		}
		patch := f.Patch(n)
		if patch != nil && patch.GetUndo() == "" && f.Progress[upstream].GetPatch().GetId() == patch.GetId() &&
			!r.completed[round{pool: upstream, task: rollout.Task{ID: patch.GetId()}}] {
			broken("after")
		}
	}
	if passed := r.passed[now]; passed < len(policy.GetSteps()) && (!r.everProven[latch] || now.task.HasSteps()) {
		taken := howMany(f, func(m *fleet.Node) bool {
			a := m.GetAttempt()
			granted := slices.ContainsFunc(a.GetEvents(), func(e *record.Event) bool { return e.GetPhase() == phase.Granted })
			canary := granted && r.wentIll[m.GetName()] != a.GetId() && !r.nothingToUpgrade(f, m) && !r.unaltered(f, m) && !standsIn(f, m)
			// A node that is still on its way to its own inputs is no canary of the pool's patch.
			forTask := a.GetReboot()+a.GetPatch() == f.OwedTask(m) && (f.OwedTask(m) != "" || !now.task.HasSteps())
			return counts(m, pool) && canary && a.GetTarget().GetHash() == f.Want(m).GetHash() && (arrived(f, m) || fleet.IsOpen(a) && forTask)
		})
		ill := r.wentIll[n.GetName()] == n.GetAttempt().GetId()
		if !ill && taken > r.stepSize(f, pool, policy.GetSteps()[passed], true) {
			broken("steps")
		}
	}
	retried, _ := r.failed(f, pool, f.Task(pool).ID, n.GetName())
	if policy.GetOrderBy() != "" && policy.GetOfflineNodes() != pb.OfflinePolicy_OFFLINE_POLICY_IGNORE && r.newSlot[n.GetName()] && !retried {
		if howMany(f, func(m *fleet.Node) bool {
			failed, _ := r.failed(f, pool, f.Task(pool).ID, m.GetName())
			return counts(m, pool) && !arrived(f, m) && !failed && m.GetLabels()["order"] < n.GetLabels()["order"]
		}) > 0 {
			broken("orderBy")
		}
	}
}
