package rollout

import (
	"cmp"
	"slices"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// wait is what keeps a node that is ready from a grant.
type wait int

// The waits. Each applies only if none above it does.
const (
	none wait = iota
	forResume
	forLostConfigs
	forFailures
	forUpstream
	forHealthyCanaries
	forStep
	forOrder
	forWindow
	forZone
	forSlot
	forControlPlane
)

// gate lets nodes through one by one, as the policy allows.
type gate struct {
	pool *Pool
	// stopped means that more nodes have failed than may, and targetStopped that this is so without the patch's failures.
	stopped, targetStopped bool
	// outdated means that nodes have a config or a secret that a restore lost, so the target may be older.
	outdated bool
	// opens is zero while a window is open.
	opens time.Time
	// first are the pending nodes of the lowest order.
	first []*Node

	limit int
	// A healthy node goes by all that are unavailable. An ill node goes by the others alone, since its update may be its
	// cure, and a pool of ill nodes could otherwise never get that.
	all, others *budget
	// ill are the ill nodes that count in all.
	ill []*Node

	controlPlane controlPlane

	// During a step, room is how many more healthy nodes may go, and illRoom how many more ill ones.
	stepped       bool
	room, illRoom int

	// zones is nil without a topology. Turn is the zone that healthy nodes go in next.
	zones map[string]*zone
	turn  string
}

type zone struct {
	size    int
	started bool
}

func newGate(p *Pool, c *census, d *Decision, s step, now time.Time) *gate {
	g := &gate{
		pool:     p,
		stopped:  len(p.Failures) > d.MaxFailures,
		outdated: len(c.ahead)+len(c.lostSecrets) > 0,
		opens:    nextOpening(p.Windows, now),
		first:    c.pending,
		limit:    d.Limit,
		stepped:  s.number > 0,
	}
	ofTarget := 0
	for _, failure := range p.Failures {
		if !failure.OfPatch {
			ofTarget++
		}
	}
	g.targetStopped = ofTarget > d.MaxFailures
	if p.Policy.GetOrderBy() != "" && len(c.pending) > 0 {
		lowest := slices.MinFunc(c.pending, func(a, b *Node) int { return byValue(a.Order, b.Order) })
		g.first = those(c.pending, func(n *Node) bool { return byValue(n.Order, lowest.Order) == 0 })
	}
	// A node of level 1 never says that it has recovered, so it must not hold up the nodes that it waits for.
	g.ill = those(c.ill, func(n *Node) bool { return !n.OnlyChanges || !g.behindFailures(n) && !g.behindInOrder(n) })
	g.all = newBudget(c.holders, c.absent, c.notReady, g.ill)
	g.others = newBudget(c.holders, c.absent, c.notReady)
	g.controlPlane = newControlPlane(c.controlPlane, p.OtherControlPlane)
	if p.Policy.GetTopology() != nil {
		g.survey()
	}
	if g.stepped && !s.reached && len(s.unhealthy) == 0 {
		g.room = s.allowed - c.canaries - c.nextCanaries
		g.illRoom = g.roomForIll(c, s)
	}
	return g
}

// roomForIll says how many ill nodes may go during a step. They go only if the healthy nodes cannot make the step.
func (g *gate) roomForIll(c *census, s step) int {
	if len(c.ill) == 0 {
		return 0
	}
	healthy := those(slices.Concat(c.ready, c.fetching), func(n *Node) bool {
		return !n.Ill() && !n.arrived() && !n.arriving()
	})
	fits := func(n *Node) bool {
		return n.Slot || !g.behindInOrder(n) && g.zoneTakes(n) && g.poolTakes(n) && g.controlPlane.takes(n)
	}
	if len(healthy) > 0 && len(c.holders) == 0 && !slices.ContainsFunc(healthy, fits) {
		return g.room // Ill nodes are in the way, so one batch of them goes first.
	}
	return s.size - len(c.arrived) - c.arriving - len(healthy)
}

// survey counts the zones, and chooses whose turn it is.
func (g *gate) survey() {
	p := g.pool
	g.zones = map[string]*zone{}
	for _, n := range p.Nodes {
		if g.zones[n.Zone] == nil {
			g.zones[n.Zone] = &zone{}
		}
		if z := g.zones[n.Zone]; n.HeldBy == "" {
			z.size++
			z.started = z.started || n.arrived()
		}
	}
	// A node that cannot go does not keep the other zones waiting.
	able := those(g.first, func(n *Node) bool { return !n.blocked() && !n.postponing() && n.Identity == OneMachine })
	if len(able) == 0 {
		return
	}
	g.turn = slices.MinFunc(able, func(a, b *Node) int {
		return cmp.Or(
			trueFirst(g.all.byZone[a.Zone] > 0, g.all.byZone[b.Zone] > 0),
			a.Postponed.Compare(b.Postponed),
			// A zone that is under way is finished before the next begins.
			trueFirst(g.zones[a.Zone].started, g.zones[b.Zone].started),
			byValue(a.Zone, b.Zone),
		)
	}).Zone
}

// holds says what a node that is ready waits for.
func (g *gate) holds(n *Node) wait {
	p := g.pool
	// A node that has the target already asks only to repair drift, or to get back into service.
	fresh := !n.arrived() && !p.onlyUndoes(n) && !p.late(n)
	switch {
	case p.paused():
		return forResume
	case g.outdated:
		return forLostConfigs
	case g.behindFailures(n):
		return forFailures
	case fresh && len(p.Upstream) > 0:
		return forUpstream
	case fresh && g.stepped && n.Ill() && g.illRoom <= 0:
		return forHealthyCanaries
	case fresh && g.stepped && !n.Ill() && g.room <= 0:
		return forStep
	case n.Slot: // It is out of service already, since an earlier attempt.
		return none
	case g.behindInOrder(n):
		return forOrder
	case n.Attempt.Cost >= pb.Cost_COST_DRAIN && !g.opens.IsZero():
		return forWindow
	case !g.zoneTakes(n):
		return forZone
	case !g.poolTakes(n):
		return forSlot
	case !g.controlPlane.takes(n):
		return forControlPlane
	}
	return none
}

func (g *gate) behindFailures(n *Node) bool {
	failure, retrying := g.pool.Failures[n.Name]
	if g.pool.late(n) {
		return g.targetStopped && (!retrying || failure.OfPatch)
	}
	return g.stopped && !retrying
}

// behindInOrder is false while the pool is stopped, since the nodes that would come first are not going to.
func (g *gate) behindInOrder(n *Node) bool {
	p := g.pool
	// A node that a patch has made ill uses up the budget of those before it, so it must not wait for them.
	if p.onlyUndoes(n) && (n.Ill() || n.NotReady) {
		return false
	}
	return p.Policy.GetOrderBy() != "" && !g.stopped && !n.arrived() && len(g.first) > 0 &&
		byValue(n.Order, g.first[0].Order) != 0
}

// budgetOf returns the budget that a node goes by, and how much of it the node needs. A node that is counted there
// already needs none, and may go while the limit holds: the target may be what mends it.
func (g *gate) budgetOf(n *Node) (b *budget, need int) {
	switch {
	case n.Ill():
		return g.others, 1
	case n.Slot || n.NotReady:
		return g.all, 0
	}
	return g.all, 1
}

func (g *gate) poolTakes(n *Node) bool {
	b, need := g.budgetOf(n)
	return b.used+need <= g.limit
}

func (g *gate) zoneTakes(n *Node) bool {
	p, z := g.pool, g.zones[n.Zone]
	if z == nil {
		return true
	}
	topology := p.Policy.GetTopology()
	b, need := g.budgetOf(n)
	// While the pool is stopped, the zones that would come first are not going to.
	outOfTurn := n.Zone != g.turn && !n.arrived() && !n.Ill() && !g.stopped
	if topology.GetOneAtATime() && (outOfTurn || b.disturbedBesides(n.Zone)) {
		return false
	}
	limit := topology.GetMaxUnavailable()
	return limit == nil || b.byZone[n.Zone]+need <= max(of(limit, z.size), 1)
}

// admit picks among the nodes that are ready, and sorts them.
func (g *gate) admit(ready []*Node) (names []string) {
	slices.SortFunc(ready, order)
	for _, n := range ready {
		if g.holds(n) == none {
			g.charge(n)
			names = append(names, n.Name)
		}
	}
	return names
}

// charge counts a grant against the budgets and the step.
func (g *gate) charge(n *Node) {
	g.controlPlane.charge(n)
	ill := n.Ill()
	if _, need := g.budgetOf(n); need > 0 {
		g.others.charge(n)
		if !ill || !slices.Contains(g.ill, n) {
			g.all.charge(n)
		}
	}
	switch {
	case n.arrived(), g.pool.late(n):
	case ill:
		g.illRoom--
	default:
		g.room--
	}
}
