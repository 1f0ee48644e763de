package simulation

import (
	"maps"
	"slices"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// soak is what the commits show of a round's present step.
type soak struct {
	// began is when the step first had enough nodes, so no soak of it can have begun sooner. It is 0 until then.
	began time.Duration
	// canaries has, for each node that has the target, since when it has had it without a break.
	canaries map[string]time.Duration
}

// watchSoak follows a commit.
func (r *run) watchSoak(f *fleet.Fleet, now round) {
	for other, s := range r.soaks {
		if other.pool == now.pool && other != now {
			clear(s.canaries) // Nothing follows them while the pool is in another round.
		}
	}
	steps := f.Head.Pools[now.pool].GetSpec().GetRollout().GetSteps()
	if r.passed[now] >= len(steps) {
		return
	}
	if r.soaks[now] == nil {
		r.soaks[now] = &soak{canaries: map[string]time.Duration{}}
	}
	s, there := r.soaks[now], 0
	for _, name := range r.names {
		n := f.Nodes[name]
		if n == nil || !counts(n, now.pool) || !arrived(f, n) {
			delete(s.canaries, name)
			continue
		}
		there++
		spared := now.task.Kind == rollout.Reboot && n.GetAttempt().GetCost() == pb.Cost_COST_UNCHANGED || r.nothingToUpgrade(f, n)
		if _, known := s.canaries[name]; spared || r.unaltered(f, n) || n.GetSlot() != nil {
			delete(s.canaries, name) // It proves nothing, or may be on its way to another target.
		} else if !known {
			s.canaries[name] = r.Now
		}
	}
	if s.began == 0 && there >= r.stepSize(f, now.pool, steps[r.passed[now]], false) {
		s.began = r.Now
	}
}

// checkEvidence checks, as a step passes, that every node which soaked gave evidence after the soak's end (P6).
func (r *run) checkEvidence(now round, number int, step *pb.Step) {
	s, length := r.soaks[now], step.GetSoak().AsDuration()
	if length == 0 {
		return
	}
	if s == nil {
		r.Violatef("P6: %s passed step %d together with the one before, and so with no soak", now.pool, number)
		return
	}
	end := s.began + length
	for _, name := range slices.Sorted(maps.Keys(s.canaries)) {
		if s.canaries[name] <= end && r.vouched[name] < end {
			r.Violatef("P6: %s passed step %d with no evidence from %s since the soak's end", now.pool, number, name)
		}
	}
}
