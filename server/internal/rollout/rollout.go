// Package rollout decides who may go next, and says why the others may not.
//
// It is a function of its arguments: it does no I/O, reads no clock and starts no goroutine. It only ever hands out
// slots. They are freed by acknowledgements, never here.
package rollout

import (
	"cmp"
	"slices"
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
	Target         Ref
	MaxUnavailable *pb.Amount
	// PausedBy names the operator who paused the pool, if one did.
	PausedBy   string
	SpecPaused bool
	// ReleaseHold says why the target is not the merge of the pool's present configs.
	ReleaseHold string
	Nodes       []Node
	// Movers hold a slot of this pool, but have since left it.
	Movers []Node
	// Failures are those latched for this pool and the target's hash, by node name.
	Failures map[string]Failure
}

// Node is what a node has acknowledged.
type Node struct {
	Name      string
	Zone      string
	Joined    time.Time
	Connected bool
	// NotReady is Kubernetes' word.
	NotReady bool
	// Current is the hash of the rendered config that it last finished on.
	Current string
	Attempt Attempt
	Slot    bool
	// SlotSince is when the slot was granted.
	SlotSince time.Time
	Report    *pb.Report
}

// Attempt is a node's latest attempt.
type Attempt struct {
	Target Ref
	Phase  pb.Phase
	// Since is when it reached the phase.
	Since time.Time
	Cost  pb.Cost
}

// Failure is one node's failure on the target.
type Failure struct {
	Message string
	// Retry lets the node try again.
	Retry bool
}

// Reason is a pool's situation in one word.
type Reason string

// The reasons. Each applies only if none above it does.
const (
	NoTarget        Reason = "ReleaseIncomplete"
	Complete        Reason = "AllNodesDone"
	Halted          Reason = "Halted"
	Paused          Reason = "Paused"
	Retrying        Reason = "Retrying"
	RollingOut      Reason = "RollingOut"
	NodesOffline    Reason = "NodesOffline"
	NodesNotReady   Reason = "NodesNotReady"
	NodesBlocked    Reason = "NodesBlocked"
	WaitingForNodes Reason = "WaitingForNodes"
)

// Decision is who may go next, and where the pool stands.
type Decision struct {
	// Grants names the nodes that may have a slot now, in order.
	Grants []string
	// Forgiven names the nodes that may try again and have nothing left to try: they failed to repair drift that is now gone.
	Forgiven []string
	Reason   Reason
	// Message says in words what the pool is doing or waits for.
	Message string
	// Halted means that the rollout does not go on until someone retries or changes the target.
	Halted bool

	Limit, Updated, Updating, Offline, Blocked int
}

// Decide looks at a pool at one moment. The time is used only to say how long things have taken.
func Decide(p *Pool, now time.Time) Decision {
	c := count(p)
	d := Decision{
		Limit: limit(p.MaxUnavailable, len(p.Nodes)), Halted: len(c.unforgiven) > 0, Forgiven: slices.Sorted(slices.Values(c.forgiven)),
		Updated: c.updated, Updating: len(c.holders) - len(p.Movers), Offline: c.offline, Blocked: len(c.blocked),
	}
	if !p.paused() {
		d.Grants = grants(c.ready, d.Limit-len(c.holders)-len(c.absent)-len(c.notReady))
	}
	switch {
	case p.Target == Ref{}:
		d.Reason = NoTarget
	case c.updated == len(p.Nodes):
		d.Reason = Complete
	case d.Halted:
		d.Reason = Halted
	case p.paused():
		d.Reason = Paused
	case len(p.Failures) > 0:
		d.Reason = Retrying
	case len(c.holders)+len(d.Grants) > 0:
		d.Reason = RollingOut
	case len(c.notReady) > 0 && len(c.notReady)+len(c.absent) >= d.Limit:
		d.Reason = NodesNotReady
	case len(c.absent) >= d.Limit || len(c.absent) > 0 && len(c.blocked)+len(c.fetching) == 0:
		d.Reason = NodesOffline
	case len(c.blocked) > 0:
		d.Reason = NodesBlocked
	default:
		d.Reason = WaitingForNodes
	}
	d.Message = describe(p, c, d, now)
	return d
}

// census sorts a pool's nodes by what they mean for a decision.
type census struct {
	updated, offline int
	holders          []*Node // hold a slot that counts in this pool
	absent           []*Node // offline with no slot, which uses up the budget too
	notReady         []*Node // as do these, which are connected
	blocked          []*Node
	fetching         []*Node
	ready            []*Node // could use a grant
	forgiven         []string
	unforgiven       []string // failed, and not about to try again
}

func count(p *Pool) census {
	var c census
	retrying := map[string]bool{}
	for i := range p.Nodes {
		n := &p.Nodes[i]
		if !n.Connected {
			c.offline++
		}
		switch {
		case n.Slot:
			c.holders = append(c.holders, n)
		case !n.Connected:
			c.absent = append(c.absent, n)
		case n.NotReady:
			c.notReady = append(c.notReady, n)
		}
		failure, failed := p.Failures[n.Name]
		if failure.Retry {
			retrying[n.Name] = true
		}
		if p.updated(n) {
			if c.updated++; failure.Retry && len(n.Report.GetDrifted()) == 0 {
				c.forgiven = append(c.forgiven, n.Name)
			}
			continue
		}
		switch {
		case p.blocked(n):
			c.blocked = append(c.blocked, n)
		case !n.Connected || failed && !failure.Retry:
		case !p.fetched(n):
			c.fetching = append(c.fetching, n)
		case failed || len(p.Failures) == 0:
			c.ready = append(c.ready, n)
		}
	}
	for i := range p.Movers {
		c.holders = append(c.holders, &p.Movers[i])
	}
	for name := range p.Failures {
		if !retrying[name] {
			c.unforgiven = append(c.unforgiven, name)
		}
	}
	return c
}

func (p *Pool) paused() bool { return p.PausedBy != "" || p.SpecPaused }

// updated is false for a node that runs the target but has asked for a slot all the same, to repair drift.
func (p *Pool) updated(n *Node) bool {
	return p.Target.Hash != "" && n.Current == p.Target.Hash && !n.Slot && !p.fetched(n)
}

func (p *Pool) blocked(n *Node) bool {
	return n.Report.GetProblem() == pb.Problem_PROBLEM_BLOCKED && n.Report.GetConfig() == p.Target.Name
}

func (p *Pool) fetched(n *Node) bool {
	return n.Attempt.Phase == phase.Fetched && n.Attempt.Target == p.Target && n.Attempt.Cost > pb.Cost_COST_UNCHANGED
}

// grants picks nodes for the free slots. A node that still has the slot of an earlier attempt needs no other.
// One that is not Ready is counted already, so it may go while the limit holds: the target may be what mends it.
func grants(ready []*Node, free int) []string {
	var names []string
	for _, n := range ready {
		if n.Slot || n.NotReady && free >= 0 {
			names = append(names, n.Name)
		}
	}
	slices.Sort(names)
	if free <= 0 {
		return names
	}
	slices.SortFunc(ready, order)
	for _, n := range ready {
		if !n.Slot && !n.NotReady && free > 0 {
			names = append(names, n.Name)
			free--
		}
	}
	return names
}

// order is MCO's: by zone, with unlabelled nodes last, and then oldest first.
func order(a, b *Node) int {
	if (a.Zone == "") != (b.Zone == "") {
		return cmp.Compare(b.Zone, a.Zone)
	}
	return cmp.Or(cmp.Compare(a.Zone, b.Zone), a.Joined.Compare(b.Joined), cmp.Compare(a.Name, b.Name))
}

func limit(amount *pb.Amount, nodes int) int {
	if amount.GetPercent() {
		return max(nodes*int(amount.GetValue())/100, 1)
	}
	return max(int(amount.GetValue()), 1)
}
