package fleet

import (
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// TrialAfter returns a node's trial as it is once the node is done with its attempt. A node's first config in a pool is a trial
// even if it alters nothing, since nothing else has shown that config to work.
func (f *Fleet) TrialAfter(n *Node) *record.Trial {
	a, proven := n.GetAttempt(), f.Progress[n.Pool].GetProvenHash()
	switch {
	case a.GetTarget().GetHash() == n.GetCurrent().GetHash():
		return n.GetTrial()
	case a.GetCost() > pb.Cost_COST_UNCHANGED, RenderedFor(n.GetCurrent()) != n.Pool:
		return &record.Trial{Open: f.TargetLatchOf(a).Hash != proven, ProvenHash: proven}
	case n.GetTrial() == nil:
		return &record.Trial{}
	}
	return n.GetTrial()
}

// unaltered says whether a node has had no change since its pool last passed its steps, so that its health proves nothing.
func (f *Fleet) unaltered(n *Node) bool {
	trial := n.GetTrial()
	if trial == nil { // Without inputs, a node that has arrived has taken the change, which is all that the first release recorded.
		return BeyondConfig(n.GetCurrent().GetHash()) != ""
	}
	return !trial.GetOpen() || trial.GetProvenHash() != f.Progress[n.Pool].GetProvenHash()
}

// Watched says whether the next step of a node's pool depends on the node's health.
func (f *Fleet) Watched(n *Node) bool {
	return f.Stepping(n.Pool) && n.GetCurrent().GetHash() == f.Want(n).GetHash() && f.OwedTask(n) == "" &&
		(f.Task(n.Pool).HasSteps() || !f.unaltered(n))
}
