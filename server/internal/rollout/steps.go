package rollout

import (
	"slices"
	"time"
)

// step is where a rollout stands among the policy's steps.
type step struct {
	// number is 0 once they are all passed.
	number int
	// size is how many nodes may have the target, and reached says whether that many do.
	size    int
	reached bool
	// Once it is reached, the first of these that is not empty holds the rollout.
	unhealthy, away []*Node
	left            time.Duration
	unapproved      bool
}

// climb passes the steps that can be passed now.
func (p *Pool) climb(c *census) (Progress, step) {
	progress, steps := p.Progress, p.Policy.GetSteps()
	for ; progress.Passed < len(steps); progress = (Progress{Passed: progress.Passed + 1, Approved: progress.Approved}) {
		policy := steps[progress.Passed]
		// Offline nodes count here even where they are ignored, or losing connections would pass a step.
		among := c.size - c.spared
		s := step{number: progress.Passed + 1, size: max(min(of(policy.GetNodes(), among)-p.keptPlaces(c), among), 1)}
		s.unhealthy = those(c.arrived, func(n *Node) bool { return n.Report.GetUnhealthy() != "" || n.NotReady })
		if s.reached = len(c.arrived) >= s.size; !s.reached {
			return Progress{Passed: progress.Passed, Approved: progress.Approved}, s
		}
		s.unapproved = policy.GetApprove() && progress.Approved < s.number
		if len(s.unhealthy) > 0 {
			progress.Soaked = 0
		}
		if s.left = max(policy.GetSoak().AsDuration()-progress.Soaked, 0); policy.GetSoak().AsDuration() > 0 {
			s.away = those(c.arrived, func(n *Node) bool { return !n.Connected })
		}
		troubled := len(s.unhealthy)+len(s.away) > 0
		if progress.Soaking = !troubled && s.left > 0; troubled || s.left > 0 || s.unapproved {
			return progress, s
		}
	}
	return progress, step{}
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
