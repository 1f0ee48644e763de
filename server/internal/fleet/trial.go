package fleet

import (
	"slices"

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
		latch := f.TargetLatchOf(a)
		open := latch.Hash != proven
		return &record.Trial{Open: open, ProvenHash: proven, OwnInputs: open && (f.mended(n, latch) || f.missesRotation(n, latch))}
	case n.GetTrial() == nil:
		return &record.Trial{}
	}
	return n.GetTrial()
}

// mended says whether a node has failed on a target, and its attempt is with other inputs. Those may hide the target's fault.
func (f *Fleet) mended(n *Node, latch Latch) bool {
	failedOn := f.Failures[latch][n.GetName()].GetWant()
	return failedOn != "" && failedOn != n.GetAttempt().GetTarget().GetHash()
}

// missesRotation says whether all that is new in a target is secrets of which a node has values of its own.
func (f *Fleet) missesRotation(n *Node, latch Latch) bool {
	progress := f.Progress[n.Pool]
	getsNewValue := func(use *record.SecretUse) bool {
		secret := f.Secret(n, use.GetName())
		return secret != nil && secret.Holder.Pool != "" && secret.GetChangedAt() > progress.GetProvenAt()
	}
	return sameButForSecrets(latch.Hash, progress.GetProvenHash()) &&
		!slices.ContainsFunc(f.Head.Pools[n.Pool].GetNeeds().GetSecrets(), getsNewValue)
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
