package state

import (
	"cmp"
	"maps"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Fleet is the mirrored records at one store revision. It is only for reading.
type Fleet struct {
	Head     *Head
	Nodes    map[string]*Node
	Progress map[string]Progress
	Failures map[Latch]map[string]Failure // by node name
	Users    map[string]User
	Epoch    Epoch

	members    map[string]map[string]*Node // by pool
	slots      map[string]map[string]*Node // by the pool that a slot is charged to
	rosters    map[string]roster           // by pool; nil while they have to be made anew
	conflicted map[string]*Node
	versions   map[string]int64
	servers    map[string]int64
	leases     map[int64]bool
}

// Node is a node's record, and the pool that follows from it.
type Node struct {
	*record.Node
	// Pool is empty if the node has none, and Unplaced then says why.
	Pool, Unplaced string
	version        int64
}

// Key returns the digest of the key that speaks for a node, which may be nil.
func (n *Node) Key() []byte {
	if n == nil {
		return nil
	}
	return n.GetKeyDigest()
}

// Progress is a pool's record. The zero value is that of a pool with none.
type Progress struct {
	*record.Progress
	version int64
}

// Failure is a failure's record. In the zero value, the record is nil.
type Failure struct {
	*record.Failure
	version int64
}

func newFleet() *Fleet {
	return &Fleet{
		Head: &Head{}, Nodes: map[string]*Node{}, Progress: map[string]Progress{}, Failures: map[Latch]map[string]Failure{},
		Users: map[string]User{AdminUser: builtInAdmin}, members: map[string]map[string]*Node{}, slots: map[string]map[string]*Node{},
		conflicted: map[string]*Node{}, versions: map[string]int64{}, servers: map[string]int64{}, leases: map[int64]bool{},
	}
}

func (f *Fleet) setHead(head *Head) {
	f.Head = head
	f.dropRosters()
	old := f.Nodes
	f.Nodes = make(map[string]*Node, len(old))
	clear(f.members)
	clear(f.slots)
	for _, n := range old {
		f.setNode(n.Node, n.version)
	}
}

func (f *Fleet) setNode(rec *record.Node, version int64) {
	n := &Node{Node: rec, version: version}
	old := f.Nodes[rec.GetName()]
	if old != nil && sameLabels(old.Node, rec) {
		n.Pool, n.Unplaced = old.Pool, old.Unplaced
	} else {
		n.Pool, n.Unplaced = f.Head.PoolOf(Labels(rec))
	}
	if f.enrol(old, n); old != nil {
		f.index(old, true)
	}
	f.Nodes[rec.GetName()] = n
	f.index(n, false)
}

// Labels returns a node's own labels over those of its Kubernetes node.
func Labels(rec *record.Node) map[string]string {
	if len(rec.GetKubernetes().GetLabels()) == 0 {
		return rec.GetLabels()
	}
	labels := maps.Clone(rec.GetKubernetes().GetLabels())
	maps.Copy(labels, rec.GetLabels())
	return labels
}

func sameLabels(a, b *record.Node) bool {
	return maps.Equal(a.GetLabels(), b.GetLabels()) && maps.Equal(a.GetKubernetes().GetLabels(), b.GetKubernetes().GetLabels())
}

func (f *Fleet) removeNode(name string) {
	if n := f.Nodes[name]; n != nil {
		f.enrol(n, nil)
		f.index(n, true)
		delete(f.Nodes, name)
	}
}

func (f *Fleet) index(n *Node, gone bool) {
	putNested(f.members, n.Pool, n.GetName(), n, gone)
	if n.GetConflict() != nil {
		put(f.conflicted, n.GetName(), n, gone)
	}
	if n.GetSlot() != nil {
		putNested(f.slots, n.GetSlot().GetPool(), n.GetName(), n, gone)
	}
}

// Connected says whether a node has a session with a server that is alive.
func (f *Fleet) Connected(n *Node) bool { return f.leases[n.GetSession().GetLease()] }

// Orphaned says whether a node's session did not end, but went away with its server.
func (f *Fleet) Orphaned(n *Node) bool { return n.GetSession() != nil && !f.Connected(n) }

// Problem returns what a node reports, unless it was blocked on a target that is no longer its own.
func (f *Fleet) Problem(n *Node) pb.Problem {
	r := n.GetReport()
	if r.GetProblem() == pb.Problem_PROBLEM_BLOCKED && r.GetConfig() != f.Target(n.Pool).GetName() {
		return pb.Problem_PROBLEM_UNSPECIFIED
	}
	return r.GetProblem()
}

// PolicyOf returns the rollout policy of a node's pool, or for a node with none, of the pool of its slot.
func (f *Fleet) PolicyOf(n *Node) *pb.RolloutPolicy {
	return f.Head.Pools[cmp.Or(n.Pool, n.GetSlot().GetPool())].GetSpec().GetRollout()
}

// UsesKubernetes is false for a node whose pool is one of plain hosts.
func (f *Fleet) UsesKubernetes(n *Node) bool {
	return f.PolicyOf(n).GetKubernetes() != pb.KubernetesPolicy_KUBERNETES_POLICY_IGNORE
}

// Members returns a pool's nodes by name.
func (f *Fleet) Members(pool string) map[string]*Node { return f.members[pool] }

// Conflicted returns the nodes whose identity two machines have, or may have, by name.
func (f *Fleet) Conflicted() map[string]*Node { return f.conflicted }

// Target returns what a pool's nodes should run, or nil.
func (f *Fleet) Target(pool string) *pb.RenderedRef { return f.Head.Pools[pool].GetTarget() }

// Latch returns what the failures on a pool's present target are kept by.
func (f *Fleet) Latch(pool string) Latch { return Latch{pool, f.Target(pool).GetHash()} }

// ReportsOnlyChanges says whether a node speaks protocol level 1. Such a node answers no health request, and does not say
// when checks that failed before its update pass again.
func ReportsOnlyChanges(rec *record.Node) bool { return rec.GetProtocolLevel() < 2 }

// ForgetMachine clears what a record says of the machine behind it, for a key that takes the name over.
func ForgetMachine(rec *record.Node) {
	rec.Session, rec.Current, rec.Report = nil, nil, nil
	rec.HeartbeatAfter, rec.PostponeTime = 0, nil
	rec.Process, rec.RecentProcesses, rec.Conflict = nil, nil, nil
}

// IsOpen says whether there is an attempt, and it has not ended.
func IsOpen(a *record.Attempt) bool { return a != nil && !phase.Ends(LastEvent(a).GetPhase()) }

// LastEvent returns an attempt's latest phase, or nil.
func LastEvent(a *record.Attempt) *record.Event {
	if events := a.GetEvents(); len(events) > 0 {
		return events[len(events)-1]
	}
	return nil
}
