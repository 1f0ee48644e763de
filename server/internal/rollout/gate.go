package rollout

import (
	"cmp"
	"slices"
	"strconv"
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
	forStep
	forOrder
	forWindow
	forZone
	forSlot
)

// gate lets nodes through one by one, as the policy allows.
type gate struct {
	pool *Pool
	// stopped means that more nodes have failed than may.
	stopped bool
	// outdated means that nodes have shown the target to be older than what was last applied.
	outdated bool
	// free is the slots that are left, and room the nodes that the step still takes.
	free, room int
	stepped    bool
	// opens is zero while a window is open.
	opens time.Time
	// first are the pending nodes of the lowest order, and turn is the zone that is theirs to take next.
	first []*Node
	turn  string
	zones map[string]*zone
	// disturbed is how many zones have unavailable nodes.
	disturbed int
}

type zone struct {
	size, unavailable int
	started           bool
}

func newGate(p *Pool, c *census, d *Decision, s step, now time.Time) *gate {
	g := &gate{
		pool: p, stopped: len(p.Failures) > d.MaxFailures, opens: nextOpening(p.Windows, now),
		free: d.Limit - len(c.holders) - len(c.absent) - len(c.notReady), room: s.size - len(c.arrived) - c.arriving, stepped: s.number > 0,
		first: c.pending, outdated: len(c.ahead) > 0,
	}
	if len(s.unhealthy) > 0 {
		g.room = 0
	}
	if p.Policy.GetOrderBy() != "" && len(c.pending) > 0 {
		lowest := slices.MinFunc(c.pending, func(a, b *Node) int { return byValue(a.Order, b.Order) })
		g.first = those(c.pending, func(n *Node) bool { return byValue(n.Order, lowest.Order) == 0 })
	}
	if p.Policy.GetTopology() != nil {
		g.survey()
	}
	return g
}

func (g *gate) survey() {
	p := g.pool
	g.zones = map[string]*zone{}
	for member, nodes := range [][]*Node{p.Movers, p.Nodes} {
		for _, n := range nodes {
			if g.zones[n.Zone] == nil {
				g.zones[n.Zone] = &zone{}
			}
			if z := g.zones[n.Zone]; n.HeldBy == "" {
				z.size, z.started = z.size+member, z.started || p.arrived(n)
			}
			if p.unavailable(n) {
				g.disturb(n)
			}
		}
	}
	// A zone that is under way is finished before the next begins. A blocked node does not keep the others waiting.
	if able := those(g.first, func(n *Node) bool { return !p.blocked(n) }); len(able) > 0 {
		g.turn = slices.MinFunc(able, func(a, b *Node) int {
			x, y := g.zones[a.Zone], g.zones[b.Zone]
			return cmp.Or(trueFirst(x.unavailable > 0, y.unavailable > 0), trueFirst(x.started, y.started), byValue(a.Zone, b.Zone))
		}).Zone
	}
}

func (g *gate) disturb(n *Node) {
	if z := g.zones[n.Zone]; z != nil {
		if z.unavailable++; z.unavailable == 1 {
			g.disturbed++
		}
	}
}

// holds says what a node that is ready waits for.
func (g *gate) holds(n *Node) wait {
	p := g.pool
	_, retrying := p.Failures[n.Name]
	// One that has the target already asks only to repair drift, or to get back into service.
	fresh := !p.arrived(n)
	switch {
	case p.paused():
		return forResume
	case g.outdated:
		return forLostConfigs
	case g.stopped && !retrying:
		return forFailures
	case fresh && len(p.Upstream) > 0:
		return forUpstream
	case fresh && g.stepped && g.room <= 0:
		return forStep
	case n.Slot: // It is out of service already, since an earlier attempt.
		return none
	case fresh && p.Policy.GetOrderBy() != "" && byValue(n.Order, g.first[0].Order) != 0 && !g.stopped:
		return forOrder
	case n.Attempt.Cost >= pb.Cost_COST_DRAIN && !g.opens.IsZero():
		return forWindow
	case !g.zoneTakes(n, fresh):
		return forZone
	case g.free < need(n):
		return forSlot
	}
	return none
}

// need is 0 for a node that is counted already. It may go while the limit holds: the target may be what mends it.
func need(n *Node) int {
	if n.Slot || n.NotReady {
		return 0
	}
	return 1
}

func (g *gate) zoneTakes(n *Node, fresh bool) bool {
	z, topology := g.zones[n.Zone], g.pool.Policy.GetTopology()
	if z == nil {
		return true
	}
	// While the pool is stopped, the zones that would come first are not going to.
	if topology.GetOneAtATime() && (g.disturbed > min(z.unavailable, 1) || fresh && n.Zone != g.turn && !g.stopped) {
		return false
	}
	return topology.GetMaxUnavailable() == nil || z.unavailable+need(n) <= max(of(topology.GetMaxUnavailable(), z.size), 1)
}

// admit picks among the nodes that are ready, and sorts them.
func (g *gate) admit(ready []*Node) (names []string) {
	slices.SortFunc(ready, order)
	for _, n := range ready {
		if g.holds(n) != none {
			continue
		}
		if names = append(names, n.Name); need(n) > 0 {
			g.free--
			g.disturb(n)
		}
		if !g.pool.arrived(n) {
			g.room--
		}
	}
	return names
}

// order puts those first that need no further slot.
func order(a, b *Node) int {
	if first := need(a) - need(b); first != 0 {
		return first
	}
	return Compare(a, b)
}

// Compare is MCO's order of nodes: by zone, with unlabelled nodes last, and oldest first.
func Compare(a, b *Node) int {
	if zone := byValue(a.Zone, b.Zone); zone != 0 {
		return zone
	}
	if age := a.Joined.Compare(b.Joined); age != 0 {
		return age
	}
	return cmp.Compare(a.Name, b.Name)
}

// byValue orders label values: numbers by size, then other text, then none.
func byValue(a, b string) int {
	if a == b {
		return 0
	}
	x, numeric := number(a)
	y, too := number(b)
	if numeric && too {
		return cmp.Compare(x, y)
	}
	return cmp.Or(trueFirst(numeric, too), trueFirst(a != "", b != ""), cmp.Compare(a, b))
}

func number(value string) (uint64, bool) {
	if value == "" || value[0] < '0' || value[0] > '9' {
		return 0, false
	}
	n, err := strconv.ParseUint(value, 10, 64)
	return n, err == nil
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
