package state

import (
	"cmp"
	"maps"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

const zoneLabel = "topology.kubernetes.io/zone"

// Fleet is the mirrored records at one store revision. It is only for reading.
type Fleet struct {
	Head     *Head
	Nodes    map[string]*Node
	Progress map[string]Progress
	Failures map[Latch]map[string]Failure // by node name

	members  map[string]map[string]*Node // by pool
	slots    map[string]map[string]*Node // by the pool that a slot is charged to
	versions map[string]int64
	servers  map[string]int64
	leases   map[int64]bool
}

// Node is a node's record, and the pool that follows from it.
type Node struct {
	*record.Node
	// Pool is empty if the node has none, and Unplaced then says why.
	Pool, Unplaced string
	version        int64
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
		members: map[string]map[string]*Node{}, slots: map[string]map[string]*Node{},
		versions: map[string]int64{}, servers: map[string]int64{}, leases: map[int64]bool{},
	}
}

func (f *Fleet) setHead(head *Head) {
	f.Head = head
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
	if old := f.Nodes[rec.GetName()]; old != nil && sameLabels(old.Node, rec) {
		n.Pool, n.Unplaced = old.Pool, old.Unplaced
	} else {
		n.Pool, n.Unplaced = f.Head.PoolOf(Labels(rec))
	}
	f.removeNode(rec.GetName())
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
		f.index(n, true)
		delete(f.Nodes, name)
	}
}

func (f *Fleet) index(n *Node, gone bool) {
	putNested(f.members, n.Pool, n.GetName(), n, gone)
	if n.GetSlot() != nil {
		putNested(f.slots, n.GetSlot().GetPool(), n.GetName(), n, gone)
	}
}

// Connected says whether a node has a session with a server that is alive.
func (f *Fleet) Connected(n *Node) bool { return f.leases[n.GetSession().GetLease()] }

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

// Target returns what a pool's nodes should run, or nil.
func (f *Fleet) Target(pool string) *pb.RenderedRef { return f.Head.Pools[pool].GetTarget() }

// FirstBoot returns what a pool's new machines get, or nil, and why. They take no slot, so they get no target that the pool's
// rollout has yet to prove.
func (f *Fleet) FirstBoot(pool string, d rollout.Decision) (config *pb.RenderedRef, why string) {
	target, completed := f.Target(pool), f.Progress[pool].GetCompleted()
	switch {
	case target == nil:
		return nil, "the pool has no target"
	case len(f.members[pool]) == 0:
		return target, "the target, as the pool has no nodes to try it on"
	case d.Reason == rollout.Complete || completed.GetHash() == target.GetHash():
		return target, "the target, which the pool has completed"
	case completed == nil:
		return nil, "the pool has yet to complete a config"
	}
	return completed, "the last completed config, until the pool completes its target"
}

// Latch returns what the failures on a pool's present target are kept by.
func (f *Fleet) Latch(pool string) Latch { return Latch{pool, f.Target(pool).GetHash()} }

// Policy is Rollout without the nodes.
func (f *Fleet) Policy(pool string) *rollout.Pool {
	rec := f.Head.Pools[pool]
	p := &rollout.Pool{
		Name: pool, Target: ref(rec.GetTarget()), ReleaseHold: rec.GetHeld(),
		MaxUnavailable: rec.GetSpec().GetMaxUnavailable(),
		SpecPaused:     rec.GetSpec().GetPaused(), PausedBy: f.Progress[pool].GetPausedBy(),
		Failures: map[string]rollout.Failure{},
	}
	for name, failure := range f.Failures[f.Latch(pool)] {
		p.Failures[name] = rollout.Failure{Message: failure.GetMessage(), Retry: failure.GetRetry()}
	}
	return p
}

// Rollout returns a pool as the rollout core takes it.
func (f *Fleet) Rollout(pool string) *rollout.Pool {
	p := f.Policy(pool)
	p.Nodes = make([]rollout.Node, 0, len(f.members[pool]))
	for _, n := range f.members[pool] {
		p.Nodes = append(p.Nodes, f.RolloutNode(n))
	}
	for _, n := range f.slots[pool] {
		if n.Pool != pool {
			p.Movers = append(p.Movers, f.RolloutNode(n))
		}
	}
	return p
}

// RolloutNode returns a node as the rollout core takes it.
func (f *Fleet) RolloutNode(n *Node) rollout.Node {
	attempt, last := n.GetAttempt(), LastEvent(n.GetAttempt())
	return rollout.Node{
		Name: n.GetName(), Zone: cmp.Or(n.GetLabels()[zoneLabel], n.GetKubernetes().GetLabels()[zoneLabel]), Joined: n.GetJoinTime().AsTime(),
		Connected: f.Connected(n), Current: n.GetCurrent().GetHash(), Report: n.GetReport(),
		NotReady: n.GetKubernetes() != nil && !n.GetKubernetes().GetReady() && f.UsesKubernetes(n),
		Slot:     n.GetSlot() != nil, SlotSince: n.GetSlot().GetTime().AsTime(),
		Attempt: rollout.Attempt{Target: ref(attempt.GetTarget()), Phase: last.GetPhase(), Since: last.GetTime().AsTime(), Cost: attempt.GetCost()},
	}
}

func ref(r *pb.RenderedRef) rollout.Ref { return rollout.Ref{Name: r.GetName(), Hash: r.GetHash()} }

// LastEvent returns an attempt's latest phase, or nil.
func LastEvent(a *record.Attempt) *record.Event {
	if events := a.GetEvents(); len(events) > 0 {
		return events[len(events)-1]
	}
	return nil
}
