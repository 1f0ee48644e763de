package rollout

import (
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Node is what a node has acknowledged.
type Node struct {
	Name string
	// Zone and Order are the values of the labels that the policy names.
	Zone, Order string
	Joined      time.Time
	Connected   bool
	// Orphaned means that it is not connected because its server went away, which says nothing about the node.
	Orphaned bool
	// Unheard means that it has not said hello since a restore, and so may be in the middle of an update.
	Unheard bool
	// Moved means that it has taken its config since the restored backup was taken.
	Moved bool
	// LostSecret means that it had a later value of a secret than the restored backup has. Its Obstacle says what to do.
	LostSecret bool
	// NotReady is Kubernetes' word.
	NotReady bool
	// ControlPlane means that it runs the control plane of Kubernetes.
	ControlPlane bool
	HeldBy       string
	// HeldByServer means that no person has asked for that hold.
	HeldByServer bool
	// Current is the hash of the rendered config that it last finished on.
	Current string
	// Want is what it should run. It is zero if its pool has no target.
	Want Ref
	// Unaltered means that nothing has changed on it since its pool last passed its steps.
	Unaltered bool
	// OwnInputs means that when it last changed, it took inputs of its own in place of what was new in its pool's target.
	OwnInputs bool
	// Task is the id of its pool's task, while it is asked to do that.
	Task string
	// Upgraded means that the last patch that it took changed any of its packages.
	Upgraded bool
	// Untried means that a patch has changed its packages, and no patch has passed the pool's steps since.
	Untried bool
	// LacksPatch means that it does not have its pool's patch, and is not asked to take it.
	LacksPatch bool
	// Obstacle is why it is blocked, where the server knows that and the node does not.
	Obstacle string
	Attempt  Attempt
	Slot     bool
	// SlotSince is when the slot was granted.
	SlotSince time.Time
	Report    *pb.Report
	// OnlyChanges means that it speaks protocol level 1, and so does not say when it recovers from an illness.
	OnlyChanges bool
	// Answered is the health request that it has last answered.
	Answered int64
	// Postponed is when a drain hook last said "not now", or zero if none has since the node was last done.
	Postponed time.Time
	Identity  Identity
	// OtherOut means that a second machine with its identity is out of service.
	OtherOut bool
}

// Attempt is a node's latest attempt.
type Attempt struct {
	Target Ref
	Task   string
	Phase  pb.Phase
	// Since is when it reached the phase.
	Since    time.Time
	Cost     pb.Cost
	Released bool
	// GrantedIll means that the node was ill when it got its slot.
	GrantedIll bool
	// Mismatched means that it has fetched other versions of packages than the rollout has granted to other nodes, or did so before a retry.
	// It also means that a repair has been asked for since, or called off.
	Mismatched bool
}

// Identity says how many machines speak under a node's name.
type Identity int

// The identities.
const (
	// OneMachine is the usual case.
	OneMachine Identity = iota
	// Unsure means that another process has said hello, and the earlier one may still run.
	Unsure
	// TwoMachines means that there is proof of a second machine.
	TwoMachines
)

// underWay says whether an attempt has been granted, and has not ended.
func (a Attempt) underWay() bool { return a.Phase > phase.Fetched && !phase.Ends(a.Phase) }

// arrived says whether a node has acknowledged all that this rollout asks of it, and is not on its way elsewhere.
func (n *Node) arrived() bool {
	leaving := n.Attempt.underWay() && n.Attempt.Target.Hash != n.Want.Hash
	return n.Want.Hash != "" && n.Current == n.Want.Hash && n.Task == "" && !n.LacksPatch && !leaving
}

// updated is false for a node that has arrived but asks for a slot all the same, to repair drift.
func (n *Node) updated() bool {
	return n.arrived() && !n.Slot && !n.fetched() && n.Identity == OneMachine
}

// blocked is also true of a node that is stuck without a slot, which would only hang on to one.
func (n *Node) blocked() bool {
	problem := n.Report.GetProblem()
	return problem == pb.Problem_PROBLEM_BLOCKED && IsAbout(n.Report, n.Want) ||
		problem == pb.Problem_PROBLEM_STUCK && !n.Slot || n.Obstacle != ""
}

// IsAbout says whether a report's problem is with a want.
func IsAbout(r *pb.Report, want Ref) bool {
	return r.GetConfig() == want.Name && (r.GetHash() == "" || r.GetHash() == want.Hash)
}

// postponing says whether a node has said "not now", and has yet to ask again.
func (n *Node) postponing() bool { return n.Report.GetProblem() == pb.Problem_PROBLEM_POSTPONED }

// Ill says whether a node fails a health check before its update. A node that holds a slot is out of service anyway.
func (n *Node) Ill() bool {
	return n.Report.GetUnhealthy() != "" && !n.Slot && (!n.arrived() || n.fetched())
}

// wentIll says whether a node was ill when it was granted its want. Its fate says little of the target.
func (n *Node) wentIll() bool {
	return n.Attempt.GrantedIll && n.Attempt.Target.Hash == n.Want.Hash
}

func (n *Node) fetched() bool {
	a := n.Attempt
	return a.Phase == phase.Fetched && a.Target == n.Want && a.Task == n.Task && a.Cost > pb.Cost_COST_UNCHANGED &&
		!a.Released && !a.Mismatched
}

// arriving says whether a node has been granted its want, and may yet get there.
func (n *Node) arriving() bool {
	return n.Attempt.underWay() && n.Attempt.Target.Hash == n.Want.Hash && n.Attempt.Task == n.Task
}
