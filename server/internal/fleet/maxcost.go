package fleet

import (
	"fmt"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// MaxCost returns the most that a node's way to its want may cost, or no cost if there is no limit.
//
// An apply's limit is for the change that it made. It says nothing of a node's first config, of a repair, of a move to the pool
// after that change was rolled out, or of a reboot that a person has asked for since.
func (f *Fleet) MaxCost(n *Node) pb.Cost {
	pool, current := f.Head.Pools[n.Pool], n.GetCurrent()
	switch config := ConfigHash(current.GetHash()); {
	case pool.GetMaxCost() == pb.Cost_COST_UNSPECIFIED:
	case config == "", config == pool.GetTarget().GetHash() && !f.limitsValues(n), config == pool.GetMaxCostFor():
	case f.Reboot(n) != nil:
	case RenderedFor(current) != n.Pool && f.Progress[n.Pool].GetFinishedRevision() == pool.GetTargetRevision():
	default:
		return pool.GetMaxCost()
	}
	return pb.Cost_COST_UNSPECIFIED
}

// limitsValues says whether a node has yet to take values that came with its pool's limit.
func (f *Fleet) limitsValues(n *Node) bool {
	has, _ := InputsHash(n.GetCurrent().GetHash())
	gets, _ := InputsHash(f.Want(n).GetHash())
	_, limited := slices.BinarySearch(f.Head.Pools[n.Pool].GetMaxCostWants(), gets)
	return limited && has != gets
}

// overLimit says that a node asks for a costlier grant than it may have, or returns "". An older daemon knows of no limit.
func (f *Fleet) overLimit(n *Node) string {
	limit, attempt := f.MaxCost(n), n.GetAttempt()
	if limit == pb.Cost_COST_UNSPECIFIED || attempt.GetCost() <= limit || LastEvent(attempt).GetPhase() != phase.Fetched ||
		attempt.GetTarget().GetHash() != f.Want(n).GetHash() {
		return ""
	}
	return fmt.Sprintf("the update costs a %s, and the apply allowed at most a %s; to allow it, apply again with --max-cost %[1]s",
		disruption.CostName(attempt.GetCost()), disruption.CostName(limit))
}
