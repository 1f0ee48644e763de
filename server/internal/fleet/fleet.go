// Package fleet is the fleet's records in memory, and the rules that follow from them: which pool a node is in, what it
// should run, and how far a rollout has come. It does no I/O, and knows nothing of the store.
package fleet

import (
	"cmp"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// AdminUser is the user whose credentials each server keeps in its data directory. It always exists.
const AdminUser = "admin"

// builtInAdmin stands for that user until its first credentials are revoked.
var builtInAdmin = &record.User{Info: &pb.Principal{Name: AdminUser, Role: pb.Role_ROLE_ADMIN}}

// Fleet is the records at one store revision. All but the mirror only read it.
type Fleet struct {
	Head     *Head
	Nodes    map[string]*Node
	Progress map[string]*record.Progress
	Failures map[Latch]map[string]*record.Failure // by node name
	Users    map[string]*record.User
	Secrets  map[Holder]map[string]*Secret // by name
	Epoch    Epoch
	// History is nil until a person makes a change.
	History *record.History
	// Keys are the revoked SSH keys.
	Keys Keys
	// Authorities are the CAs. Rotation is nil until a server or a user has followed the rotation that is under way.
	Authorities Authorities
	Rotation    *record.Rotation

	Notifications Notifications

	// Packages are what the records' lists of packages draw on.
	Packages pkglist.Table
	// Versions is nil while no rollout has granted any.
	Versions *record.Versions
	Surveys  map[string]*record.Survey            // by id
	Answers  map[string]map[string]*record.Answer // by a survey's id, and by node name
	// Questions wait for their answers. They are by node name, and by id.
	Questions map[string]map[string]*record.Question

	targets      map[string]*pb.RenderedRef   // by pool
	inventories  map[string]*record.Inventory // by node name
	facts        map[string]PackedFacts       // by node name
	proven       map[scope]*ProvenVersions    // made anew with the rosters
	shortfalls   map[scope]shortfall          // made anew with the rosters
	pageEdits    int                          // of the pages that the shortfalls were made from
	members      map[string]map[string]*Node  // by pool
	slots        map[string]map[string]*Node  // by the pool that a slot is charged to
	rosters      map[string]roster            // by pool; nil while they have to be made anew
	outdated     map[string]bool              // the pools whose roster alone has to be made anew
	conflicted   map[string]*Node
	controlPlane map[string]*Node
	servers      map[string]int64
	leases       map[int64]bool
}

// Connected says whether a node has a session with a server that is alive.
func (f *Fleet) Connected(n *Node) bool { return f.leases[n.GetSession().GetLease()] }

// Orphaned says whether a node's session did not end, but went away with its server.
func (f *Fleet) Orphaned(n *Node) bool { return n.GetSession() != nil && !f.Connected(n) }

// Problem returns what a node reports, unless it was blocked on a target that is no longer its own.
func (f *Fleet) Problem(n *Node) pb.Problem {
	if f.Obstacle(n) != "" {
		return pb.Problem_PROBLEM_BLOCKED
	}
	r := n.GetReport()
	if r.GetProblem() == pb.Problem_PROBLEM_BLOCKED && !rollout.IsAbout(r, ref(f.Want(n))) {
		return pb.Problem_PROBLEM_UNSPECIFIED
	}
	return r.GetProblem()
}

// PolicyOf returns the rollout policy of a node's pool, or for a node with none, of the pool of its slot.
func (f *Fleet) PolicyOf(n *Node) *pb.RolloutPolicy {
	return f.Head.Pools[cmp.Or(n.Pool, n.GetSlot().GetPool())].GetSpec().GetRollout()
}

// sandboxLabel is on a Kubernetes node that exists for a trial, and that a sandbox of its name may therefore drain.
const sandboxLabel = "lockstep/sandbox"

// Impersonates says whether a node is a sandbox, and any Kubernetes node of its name is a real one.
func (n *Node) Impersonates() bool {
	return n.GetCapabilities().GetSandbox() && n.GetKubernetes().GetLabels()[sandboxLabel] != "true"
}

// UsesKubernetes is false for a node whose pool is one of plain hosts. It is false for a sandbox too, which changes no
// real machine, and so must not evict the pods of one that has its name.
func (f *Fleet) UsesKubernetes(n *Node) bool {
	if n.Impersonates() {
		return false
	}
	return f.PolicyOf(n).GetKubernetes() != pb.KubernetesPolicy_KUBERNETES_POLICY_IGNORE
}

// Members returns a pool's nodes by name.
func (f *Fleet) Members(pool string) map[string]*Node { return f.members[pool] }

// Conflicted returns the nodes whose identity two machines have, or may have, by name.
func (f *Fleet) Conflicted() map[string]*Node { return f.conflicted }
