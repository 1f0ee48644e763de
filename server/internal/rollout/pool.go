package rollout

import (
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Ref names a rendered config.
type Ref struct{ Name, Hash string }

// Pool is all that a decision depends on.
type Pool struct {
	Name string
	// Target is zero if the pool has never had a whole release.
	Target Ref
	// Reboot is the id of the rolling reboot that is under way, if any.
	Reboot         string
	MaxUnavailable *pb.Amount
	Policy         *pb.RolloutPolicy
	// Windows are the policy's, ready for use.
	Windows []Window
	// Upstream are the pools that it comes after, and that have yet to finish.
	Upstream []string
	Progress Progress
	// Proven means that the target has passed the steps before, and only a rolling reboot takes it through them again.
	Proven bool
	// PausedBy names the operator who paused the pool, if one did.
	PausedBy   string
	SpecPaused bool
	// ReleaseHold says why the target is not the merge of the pool's present configs.
	ReleaseHold string
	// Stale means that the target dates from a restored backup.
	Stale bool
	// Nodes may be in any order. That of Compare is the quickest.
	Nodes []*Node
	// Movers hold a slot of this pool, but have since left it.
	Movers []*Node
	// Failures are those latched for this pool and the target's hash, by node name.
	Failures map[string]Failure
}

// Progress is how far a rollout is through the policy's steps.
type Progress struct {
	Passed int
	// Approved is the last step that was, counted from 1.
	Approved int
	// Soaked is how long the next step has soaked, and Soaking says whether it still does.
	Soaked  time.Duration
	Soaking bool
	// HealthRequest is the number that the canaries must answer now that the soak has had its time, or 0.
	HealthRequest int64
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
	// NotReady is Kubernetes' word.
	NotReady bool
	HeldBy   string
	// Current is the hash of the rendered config that it last finished on.
	Current string
	// Reboot is the id of the rolling reboot that it owes, if any.
	Reboot  string
	Attempt Attempt
	Slot    bool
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
	Reboot string
	Phase  pb.Phase
	// Since is when it reached the phase.
	Since    time.Time
	Cost     pb.Cost
	Released bool
	// GrantedIll means that the node was ill when it got its slot.
	GrantedIll bool
}

// Failure is one node's failure on the target.
type Failure struct {
	Message string
	// Retry lets the node try again.
	Retry bool
}

func (p *Pool) paused() bool { return p.PausedBy != "" || p.SpecPaused }

// arrived says whether a node has acknowledged all that this rollout asks of it, and is not on its way elsewhere.
func (p *Pool) arrived(n *Node) bool {
	leaving := n.Attempt.Phase > phase.Fetched && !phase.Ends(n.Attempt.Phase) && n.Attempt.Target.Hash != p.Target.Hash
	return p.Target.Hash != "" && n.Current == p.Target.Hash && n.Reboot == "" && !leaving
}

// updated is false for a node that has arrived but asks for a slot all the same, to repair drift.
func (p *Pool) updated(n *Node) bool {
	return p.arrived(n) && !n.Slot && !p.fetched(n) && n.Identity == OneMachine
}

// blocked is also true of a node that is stuck without a slot, which would only hang on to one.
func (p *Pool) blocked(n *Node) bool {
	problem := n.Report.GetProblem()
	return problem == pb.Problem_PROBLEM_BLOCKED && n.Report.GetConfig() == p.Target.Name ||
		problem == pb.Problem_PROBLEM_STUCK && !n.Slot
}

// postponing says whether a node has said "not now", and has yet to ask again.
func postponing(n *Node) bool { return n.Report.GetProblem() == pb.Problem_PROBLEM_POSTPONED }

// Ill says whether a node fails a health check before its update. A node that holds a slot is out of service anyway.
func (p *Pool) Ill(n *Node) bool {
	return n.Report.GetUnhealthy() != "" && !n.Slot && (!p.arrived(n) || p.fetched(n))
}

// wentIll says whether a node was ill when it was granted this rollout's target. Its fate says little of the target.
func (p *Pool) wentIll(n *Node) bool {
	return n.Attempt.GrantedIll && n.Attempt.Target.Hash == p.Target.Hash
}

func (p *Pool) fetched(n *Node) bool {
	a := n.Attempt
	return a.Phase == phase.Fetched && a.Target == p.Target && a.Reboot == n.Reboot && a.Cost > pb.Cost_COST_UNCHANGED && !a.Released
}

// arriving says whether a node has been granted this rollout's target, and may yet get there.
func (p *Pool) arriving(n *Node) bool {
	return n.Attempt.Phase > phase.Fetched && !phase.Ends(n.Attempt.Phase) && n.Attempt.Target.Hash == p.Target.Hash && n.Attempt.Reboot == n.Reboot
}

// spared says whether a node has done its part in a rolling reboot by finding that it needs none. That proves nothing.
func (p *Pool) spared(n *Node) bool {
	return p.Proven && p.Reboot != "" && n.Attempt.Reboot == p.Reboot && n.Attempt.Phase == phase.Done && n.Attempt.Cost == pb.Cost_COST_UNCHANGED
}

// ahead says whether the target would take a node backwards.
func (p *Pool) ahead(n *Node) bool { return p.Stale && n.Moved && n.Current != p.Target.Hash }

// ignored says whether a node is offline in a pool that does not wait for those.
func (p *Pool) ignored(n *Node) bool {
	return p.Policy.GetOfflineNodes() == pb.OfflinePolicy_OFFLINE_POLICY_IGNORE && !n.Connected && !n.Orphaned && !n.Unheard && !n.Slot
}

// of returns what an amount comes to among so many nodes.
func of(amount *pb.Amount, nodes int) int {
	if amount.GetPercent() {
		return nodes * int(amount.GetValue()) / 100
	}
	return int(amount.GetValue())
}
