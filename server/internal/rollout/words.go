package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// few is how many nodes one message names.
const few = 3

// Message says in words what the pool is doing or waits for, and the command that would move it on.
func (d *Decision) Message() string {
	p, c := d.pool, d.census
	parts := []string{d.heading(), d.situation()}
	if d.Halted {
		parts = append(parts, fmt.Sprintf("halted: %s; %s", p.failures(c.unforgiven), p.wayOutOfHalt()))
	} else if len(c.unforgiven) > 0 {
		parts = append(parts, fmt.Sprintf("%s, which maxFailures %d allows", p.failures(c.unforgiven), d.MaxFailures))
	}
	parts = append(parts, p.Pause(), d.Holding(), d.illness(), d.controlPlaneWait(), d.Conflicts())
	if later := d.waiting(forOrder); later != nil && len(c.holders)+len(d.Grants) == 0 {
		parts = append(parts, fmt.Sprintf("by %s, %s must finish before %s", p.Policy.GetOrderBy(), names(d.gate.first), names(later)))
	}
	if len(c.holders) > 0 {
		parts = append(parts, d.holders())
	} else if len(d.Grants) > 0 {
		parts = append(parts, "next is "+text.Some(d.Grants, few, ", "))
	}
	if p.ReleaseHold != "" {
		parts = append(parts, "held: "+p.ReleaseHold)
	}
	return join(parts...)
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; ")
}

func (d *Decision) situation() string {
	p, c := d.pool, d.census
	switch d.Reason {
	case NoTarget:
		return "no target yet"
	case Complete:
		return d.completion()
	case Retrying:
		retrying := slices.DeleteFunc(slices.Sorted(maps.Keys(p.Failures)), func(name string) bool { return !p.Failures[name].Retry })
		if len(c.holders)+len(d.Grants) == 0 {
			return fmt.Sprintf("the others wait until %s tries again; if it is offline or blocked, go on with `lockstep rollout retry %s`", text.Some(retrying, few, ", "), p.Name)
		}
		return "the others wait while " + text.Some(retrying, few, ", ") + " tries again"
	case NodesOffline:
		if len(c.absent) == 0 {
			return "waiting for a node to connect"
		}
		return fmt.Sprintf("waiting for offline nodes (%s), which count against %s; start them, or set them aside with `lockstep node hold`",
			names(c.absent), d.limitInTheWay())
	case NodesNotReady:
		return fmt.Sprintf("waiting for nodes that are not Ready in Kubernetes (%s), which count against %s; "+
			"mend them, or set them aside with `lockstep node hold`", names(c.notReady), d.limitInTheWay())
	case NodesBlocked:
		if len(c.blocked) == c.size {
			return d.Blockage() + "; mend that or the config, or take the change back"
		}
		return d.Blockage() + "; mend that, or go on without them with `lockstep node hold`"
	case NodesPostponed:
		return fmt.Sprintf("waiting for nodes that said \"not now\" (%s) to ask again; "+
			"to go on without them, run `lockstep node hold`", names(c.postponing))
	case WaitingForNodes:
		if len(c.fetching) > 0 {
			return "waiting for " + names(c.fetching) + " to fetch " + p.sought()
		}
	}
	return ""
}

func (d *Decision) limitInTheWay() string {
	if d.gate.all.used < d.Limit && d.waiting(forZone) != nil {
		return "the topology's limits"
	}
	return fmt.Sprint("maxUnavailable ", d.Limit)
}

// illness says how nodes that were ill beforehand hold up a pool in which no node is updating, or returns "".
func (d *Decision) illness() string {
	switch {
	case len(d.census.holders)+len(d.Grants) > 0:
	case d.crowdedOut():
		first := slices.MinFunc(d.gate.ill, byName)
		return fmt.Sprintf("waiting for unhealthy nodes (%s), which count against %s (%s: %s); "+
			"mend them, or set them aside with `lockstep node hold`",
			names(d.gate.ill), d.limitInTheWay(), first.Name, first.Report.GetUnhealthy())
	case !d.step.reached && d.Hold == "" && d.waiting(forHealthyCanaries) != nil:
		return fmt.Sprintf("step %d needs healthy canaries, so the unhealthy nodes (%s) wait",
			d.Step, names(d.waiting(forHealthyCanaries)))
	}
	return ""
}

// Conflicts says which nodes' identities two machines have or may have, or returns "".
func (d *Decision) Conflicts() string {
	conflicted := d.census.conflicted
	if proven := those(conflicted, func(n *Node) bool { return n.Identity == TwoMachines }); len(proven) > 0 {
		return fmt.Sprintf("two machines have the identity of %s; `lockstep get nodes %s` says what to do",
			names(proven), slices.MinFunc(proven, byName).Name)
	}
	if len(conflicted) > 0 {
		return "making sure that the earlier daemon of " + names(conflicted) + " is gone"
	}
	return ""
}

func (d *Decision) completion() string {
	var others []string
	if c := d.census; len(c.held) > 0 {
		others = append(others, fmt.Sprint(len(c.held), " held"))
	}
	if c := d.census; c.ignored > 0 {
		others = append(others, fmt.Sprint(c.ignored, " offline"))
	}
	switch {
	case len(d.pool.Nodes) == 0:
		return "no nodes"
	case d.census.size == 0:
		return "every node is held, so any pool that comes after this one waits"
	case others != nil:
		return "every node is updated but " + strings.Join(others, " and ")
	}
	return "every node is updated"
}

// Holding says what in the policy the rollout waits for, or returns "".
func (d *Decision) Holding() string {
	p, s := d.pool, d.step
	at := fmt.Sprintf("step %d of %d", s.number, len(p.Policy.GetSteps()))
	switch d.Hold {
	case AheadOfBackup:
		if len(d.Ahead()) == 0 {
			return slices.MinFunc(d.census.lostSecrets, byName).Obstacle
		}
		return fmt.Sprintf("the state is from a restored backup, so the target may be older than the config on %s; apply your latest "+
			"configs again, and delete those that you had deleted; if the target is your latest already, send those nodes to it with "+
			"`lockstep rollout resume %s --go-back`", names(d.Ahead()), p.Name)
	case WaitingForPools:
		return fmt.Sprintf("waiting for %s to finish first; see `lockstep rollout status %s`", text.Some(p.Upstream, few, ", "), p.Upstream[0])
	case NodesUnhealthy:
		n := slices.MinFunc(s.unhealthy, byName)
		return fmt.Sprintf("%s is held, because %s is unhealthy (%s); mend it, %s, or go on without it with `lockstep node hold %s`",
			at, n.Name, cmp.Or(n.Report.GetUnhealthy(), "not Ready in Kubernetes"), p.wayBack(), n.Name)
	case Soaking:
		if len(s.away) > 0 {
			return fmt.Sprintf("%s is soaking, stopped with %s left while %s is offline; start it, or go on without it with `lockstep node hold`",
				at, text.Age(s.left), names(s.away))
		}
		if len(s.silent) > 0 {
			return fmt.Sprintf("%s has soaked, and waits for a health report from %s; "+
				"if none comes, look at the node, or go on without it with `lockstep node hold`", at, names(s.silent))
		}
		return fmt.Sprintf("%s is soaking, %s left", at, text.Age(s.left))
	case AwaitingApproval:
		return fmt.Sprintf("%s is done, and waits for `lockstep rollout approve %s`", at, p.Name)
	case NodesOffline:
		return fmt.Sprintf("%s needs %s, and the others are offline; start them, or set them aside with `lockstep node hold`", at, text.Count(s.size, "node"))
	case OutsideWindow:
		return fmt.Sprintf("waiting for the window that opens %s, in %s", d.gate.opens.Format("Mon 2 Jan 15:04 MST"), text.Age(d.gate.opens.Sub(d.now)))
	}
	return ""
}

// Pause says who paused the pool and how to undo that, or returns "".
func (p *Pool) Pause() string {
	var parts []string
	if p.PausedBy != "" {
		parts = append(parts, fmt.Sprintf("paused by %s until `lockstep rollout resume %s`", p.PausedBy, p.Name))
	}
	if p.SpecPaused {
		parts = append(parts, "paused by spec.paused")
	}
	return join(parts...)
}

// Failed says which nodes failed on the target and why, or returns "".
func (p *Pool) Failed() string { return p.failures(slices.Collect(maps.Keys(p.Failures))) }

func (p *Pool) failures(nodes []string) string {
	if len(nodes) == 0 {
		return ""
	}
	slices.Sort(nodes)
	return fmt.Sprintf("%s failed (%s)", text.Some(nodes, few, ", "), p.Failures[nodes[0]].Message)
}

// Blockage says which nodes cannot take the target and why, or returns "".
func (d *Decision) Blockage() string {
	blocked := d.census.blocked
	if len(blocked) == 0 {
		return ""
	}
	first := slices.MinFunc(blocked, byName)
	return fmt.Sprintf("%s cannot take %s (%s)", names(blocked), d.pool.sought(), cmp.Or(first.Obstacle, first.Report.GetMessage()))
}

// Holders returns the nodes whose slots count in the pool, oldest first.
func (d *Decision) Holders() []*Node {
	slices.SortFunc(d.census.holders, func(a, b *Node) int { return cmp.Or(a.SlotSince.Compare(b.SlotSince), byName(a, b)) })
	return d.census.holders
}

// Ahead lists the nodes that hold the pool because they run a config that a restore lost. No held node is among them.
func (d *Decision) Ahead() []*Node { return d.census.ahead }

func (d *Decision) holders() string {
	nodes := d.Holders()
	var remedy string
	if i := slices.IndexFunc(nodes, func(n *Node) bool { return d.Remedy(n) != "" }); i >= 0 {
		remedy = d.Remedy(nodes[i])
	}
	if len(nodes) == 1 && d.Limit == 1 {
		return join(nodes[0].Name+" holds the only slot: "+d.progress(nodes[0]), remedy)
	}
	each := make([]string, len(nodes))
	for i, n := range nodes[:min(few, len(nodes))] {
		each[i] = fmt.Sprintf("%s (%s)", n.Name, d.progress(n))
	}
	return join(fmt.Sprintf("%d of %s taken: %s", len(nodes), text.Count(d.Limit, "slot"), text.Some(each, few, ", ")), remedy)
}

func (d *Decision) progress(n *Node) string {
	s := fmt.Sprintf("%s for %s", phase.Name(n.Attempt.Phase), text.Age(d.now.Sub(n.Attempt.Since)))
	if n.Attempt.Phase == phase.None || phase.Ends(n.Attempt.Phase) {
		s = "out of service for " + text.Age(d.now.Sub(n.SlotSince))
	}
	if !n.Connected {
		s += ", offline"
	}
	if trouble := Trouble(n.Report); trouble != "" {
		s += ", " + trouble
	}
	return s
}

func byName(a, b *Node) int { return cmp.Compare(a.Name, b.Name) }

func names(nodes []*Node) string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.Name
	}
	slices.Sort(all)
	return text.Some(all, few, ", ")
}
