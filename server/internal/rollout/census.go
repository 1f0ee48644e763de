package rollout

// census sorts a pool's nodes by what they mean for a decision.
type census struct {
	// size leaves out held nodes, as does all below but the holders.
	size, offline int
	held          []*Node

	// Each node that uses up the budget is in one of these.
	holders  []*Node // hold a slot that counts in this pool
	absent   []*Node // are offline, or have a second machine that is out of service
	ill      []*Node // fail a health check before their update
	notReady []*Node // are not Ready in Kubernetes

	ahead        []*Node // have moved on from the target
	lostSecrets  []*Node // have a later value of a secret than the target
	controlPlane []*Node // held ones too

	arrived  []*Node
	updated  int
	arriving int
	spared   int
	// canaries is how many of the arrived nodes were healthy beforehand, and nextCanaries how many of the arriving ones.
	canaries, nextCanaries int
	// present means that an updated node is connected.
	present bool

	// Each node that is not updated is in one of these, or else holds a slot or is absent.
	conflicted []*Node
	ignored    int
	failed     int
	blocked    []*Node
	postponing []*Node
	fetching   []*Node
	ready      []*Node // could use a grant

	// pending have yet to arrive, and the pool waits for them.
	pending    []*Node
	forgiven   []string
	unforgiven []string // failed, and not about to try again
}

func count(p *Pool) *census {
	c, retrying := &census{}, map[string]bool{}
	// To grow the long lists step by step would cost more than to count twice.
	there := 0
	for _, n := range p.Nodes {
		if n.arrived() {
			there++
		}
	}
	rest := len(p.Nodes) - there
	c.arrived, c.pending, c.ready = make([]*Node, 0, there), make([]*Node, 0, rest), make([]*Node, 0, rest)
	for _, n := range p.Nodes {
		if !n.Connected {
			c.offline++
		}
		if n.ControlPlane {
			c.controlPlane = append(c.controlPlane, n)
		}
		c.charge(p, n)
		if n.HeldBy != "" {
			c.held = append(c.held, n)
			continue
		}
		if p.Failures[n.Name].Retry {
			retrying[n.Name] = true
		}
		c.add(p, n)
	}
	c.holders = append(c.holders, p.Movers...)
	for name := range p.Failures {
		if !retrying[name] {
			c.unforgiven = append(c.unforgiven, name)
		}
	}
	return c
}

// charge notes how a node uses up the budget, if it does.
func (c *census) charge(p *Pool, n *Node) {
	switch {
	case n.Slot:
		c.holders = append(c.holders, n)
	case n.HeldBy != "", p.ignored(n):
	case !n.Connected, n.OtherOut:
		c.absent = append(c.absent, n)
	case n.Ill():
		c.ill = append(c.ill, n)
	case n.NotReady:
		c.notReady = append(c.notReady, n)
	}
}

func (c *census) add(p *Pool, n *Node) {
	c.size++
	if n.ahead() {
		c.ahead = append(c.ahead, n)
	}
	if n.LostSecret {
		c.lostSecrets = append(c.lostSecrets, n)
	}
	failure, failed := p.Failures[n.Name]
	barred := failed && !failure.Retry && (!failure.OfPatch || !p.late(n))
	switch {
	case n.arrived() && p.spared(n):
		c.spared++
	case n.arrived():
		c.arrived = append(c.arrived, n)
		if !n.wentIll() && !p.standsIn(n) {
			c.canaries++
		}
	case n.arriving() && !p.late(n):
		c.arriving++
		c.pending = append(c.pending, n)
		if !n.wentIll() {
			c.nextCanaries++
		}
	case !barred && !p.ignored(n):
		c.pending = append(c.pending, n)
	}
	switch {
	case n.updated():
		c.updated++
		c.present = c.present || n.Connected
		if failure.Retry && len(n.Report.GetDrifted()) == 0 {
			c.forgiven = append(c.forgiven, n.Name)
		}
	case n.Identity != OneMachine:
		c.conflicted = append(c.conflicted, n)
	case p.ignored(n):
		c.ignored++
	case barred && !n.Slot:
		c.failed++
	case n.blocked():
		c.blocked = append(c.blocked, n)
	case !n.Connected || barred:
	case n.fetched():
		c.ready = append(c.ready, n)
	case n.postponing():
		c.postponing = append(c.postponing, n)
	default:
		c.fetching = append(c.fetching, n)
	}
}

// complete is false while all the evidence is silence: to lose every connection must not finish a rollout.
func (c *census) complete() bool {
	return c.updated == c.size || c.updated+c.ignored == c.size && c.present
}
