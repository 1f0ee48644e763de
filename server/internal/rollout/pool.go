package rollout

import (
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Ref names a rendered config.
type Ref struct{ Name, Hash string }

// Pool is all that a decision depends on.
type Pool struct {
	Name string
	// Target is what steps and failures go by. It is zero if the pool has never had a whole release.
	Target Ref
	// Task is zero if the pool has none.
	Task Task
	// PatchWaits means that a patch becomes the task once the pool has finished with its target.
	PatchWaits     bool
	MaxUnavailable *pb.Amount
	Policy         *pb.RolloutPolicy
	// Windows are the policy's, ready for use.
	Windows []Window
	// Upstream are the pools that it comes after, and that have yet to finish.
	Upstream []string
	Progress Progress
	// Proven means that the target has passed the steps before, and only a task takes it through them again.
	Proven bool
	// PerNode means that the target has templates or secrets, so that a change of it may well alter only some nodes.
	PerNode bool
	// Rotation is the command that sets the secret which is being rolled out, if one is.
	Rotation string
	// OnlySecrets means that nothing else is new since a target last passed the steps.
	OnlySecrets bool
	// PausedBy names the operator who paused the pool, if one did.
	PausedBy   string
	SpecPaused bool
	// ReleaseHold says why the target is not the merge of the pool's present configs.
	ReleaseHold string
	// Nodes may be in any order. That of Compare is the quickest.
	Nodes []*Node
	// Movers hold a slot of this pool, but have since left it.
	Movers []*Node
	// OtherControlPlane are the control-plane nodes that are in another pool, or in none.
	OtherControlPlane []*Node
	// Failures are those latched for this pool's target or its task, by node name.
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

// Failure is one node's failure on the target.
type Failure struct {
	Message string
	// Retry lets the node try again.
	Retry bool
	// OfPatch means that the node failed on the patch, and not on the target.
	OfPatch bool
}

func (p *Pool) paused() bool { return p.PausedBy != "" || p.SpecPaused }

// ahead says whether the target may take a node backwards. Nothing tells how it stands to a config that a restore lost.
func (n *Node) ahead() bool { return n.Moved && n.Current != n.Want.Hash }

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
