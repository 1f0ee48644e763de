package rollout

import (
	"slices"
	"time"
)

// step is where a rollout stands among the policy's steps.
type step struct {
	// number is 0 once they are all passed.
	number int
	// size is how many canaries it takes, and reached says whether it has them.
	size    int
	reached bool
	// allowed is how many may go as yet. It is below the size while nodes have yet to say whether the change alters them.
	allowed int
	// Once it is reached, the first of these that is not empty holds the rollout.
	unhealthy, away []*Node
	left            time.Duration
	silent          []*Node // have yet to report their health since the soak had its time
	unapproved      bool
}

// climb passes the steps that can be passed now.
func (p *Pool) climb(c *census) (Progress, step) {
	progress := p.Progress
	if !p.Task.HasSteps() && c.size > 0 && c.spared == c.size { // The steps have nothing to judge.
		return Progress{Passed: len(p.Policy.GetSteps()), Approved: progress.Approved}, step{}
	}
	for progress.Passed < len(p.Policy.GetSteps()) {
		next, s := p.stand(c, progress)
		if !s.passes() {
			return next, s
		}
		progress = Progress{Passed: progress.Passed + 1, Approved: progress.Approved}
	}
	return progress, step{}
}

func (s step) passes() bool {
	return s.reached && len(s.unhealthy)+len(s.away)+len(s.silent) == 0 && s.left == 0 && !s.unapproved
}

// stand looks at the first step that has not been passed.
func (p *Pool) stand(c *census, progress Progress) (Progress, step) {
	policy := p.Policy.GetSteps()[progress.Passed]
	// Offline nodes count here even where they are ignored, or losing connections would pass a step.
	among := c.size - c.spared
	size := func(among int) int { return max(min(of(policy.GetNodes(), among)-p.keptPlaces(c), among), 1) }
	s := step{number: progress.Passed + 1, size: size(among), allowed: size(among)}
	if p.PerNode && policy.GetNodes().GetPercent() {
		s.allowed = size(among - len(c.fetching))
	}
	s.unhealthy = those(c.arrived, func(n *Node) bool { return n.Report.GetUnhealthy() != "" || n.NotReady })
	// Nodes that the update has cured stand in for canaries only when no healthy node is left to prove the step.
	s.reached = c.canaries >= s.size || len(c.arrived) >= s.size && !slices.ContainsFunc(c.pending, (*Node).mayBeCanary)
	if !s.reached {
		return Progress{Passed: progress.Passed, Approved: progress.Approved}, s
	}
	s.unapproved = policy.GetApprove() && progress.Approved < s.number
	soak := policy.GetSoak().AsDuration()
	if len(s.unhealthy) > 0 {
		progress.Soaked = 0
	}
	if soak > 0 {
		s.left = max(soak-progress.Soaked, 0)
		s.away = those(c.arrived, func(n *Node) bool { return !n.Connected })
	}
	stopped := len(s.unhealthy)+len(s.away) > 0
	progress.Soaking = !stopped && s.left > 0
	if stopped || s.left > 0 {
		progress.HealthRequest = 0
	} else if soak > 0 {
		s.silent = those(c.arrived, func(n *Node) bool { return !answered(n, progress.HealthRequest) })
	}
	return progress, s
}

// answered says whether a node has answered a health request. An answer for one of two machines is none.
func answered(n *Node, request int64) bool {
	return request != 0 && n.Answered == request && n.Identity == OneMachine
}

// mayBeCanary says whether a pending node is healthy, and may yet take the target.
func (n *Node) mayBeCanary() bool {
	if n.arriving() {
		return !n.wentIll()
	}
	return !n.Ill() && !n.blocked()
}

// keptPlaces counts the held nodes whose places in a step go to no one, as the next in line have a higher order.
// A primary must not become the canary because a replica is set aside.
func (p *Pool) keptPlaces(c *census) int {
	if p.Policy.GetOrderBy() == "" || len(c.pending) == 0 {
		return 0
	}
	next := slices.MinFunc(c.pending, func(a, b *Node) int { return byValue(a.Order, b.Order) })
	return len(those(c.held, func(n *Node) bool { return byValue(n.Order, next.Order) < 0 }))
}

func those(nodes []*Node, are func(*Node) bool) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !are(n) })
}
