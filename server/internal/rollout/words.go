package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// few is how many nodes one message names.
const few = 3

func describe(p *Pool, c census, d Decision, now time.Time) string {
	var parts []string
	switch d.Reason {
	case NoTarget:
		parts = append(parts, "no target yet")
	case Complete:
		if len(p.Nodes) == 0 {
			parts = append(parts, "no nodes")
		} else {
			parts = append(parts, "every node is updated")
		}
	case Retrying:
		parts = append(parts, "the others wait while "+text.Some(slices.Sorted(maps.Keys(p.Failures)), few, ", ")+" tries again")
	case NodesOffline:
		parts = append(parts, fmt.Sprintf("waiting for offline nodes (%s), which count against maxUnavailable %d; "+
			"start them, or remove them with `lockstep node delete`", names(c.absent), d.Limit))
	case NodesNotReady:
		parts = append(parts, fmt.Sprintf("waiting for nodes that are not Ready in Kubernetes (%s), which count against maxUnavailable %d",
			names(c.notReady), d.Limit))
	case NodesBlocked:
		parts = append(parts, p.Blockage())
	case WaitingForNodes:
		parts = append(parts, "waiting for "+names(c.fetching)+" to fetch the target")
	}
	if d.Halted {
		parts = append(parts, fmt.Sprintf("halted: %s; apply a fix, or run `lockstep rollout retry %s`", p.failures(c.unforgiven), p.Name))
	}
	if pause := p.Pause(); pause != "" {
		parts = append(parts, pause)
	}
	if len(c.holders) > 0 {
		parts = append(parts, holders(c.holders, d.Limit, now))
	} else if len(d.Grants) > 0 {
		parts = append(parts, "next is "+text.Some(d.Grants, few, ", "))
	}
	if p.ReleaseHold != "" {
		parts = append(parts, "held: "+p.ReleaseHold)
	}
	return strings.Join(parts, "; ")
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
	return strings.Join(parts, "; ")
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
func (p *Pool) Blockage() string {
	blocked := count(p).blocked
	if len(blocked) == 0 {
		return ""
	}
	first := slices.MinFunc(blocked, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	return fmt.Sprintf("%s cannot take the target (%s)", names(blocked), first.Report.GetMessage())
}

func holders(nodes []*Node, limit int, now time.Time) string {
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Or(a.SlotSince.Compare(b.SlotSince), cmp.Compare(a.Name, b.Name)) })
	if len(nodes) == 1 && limit == 1 {
		return nodes[0].Name + " holds the only slot: " + progress(nodes[0], now)
	}
	each := make([]string, len(nodes))
	for i, n := range nodes[:min(few, len(nodes))] {
		each[i] = fmt.Sprintf("%s (%s)", n.Name, progress(n, now))
	}
	return fmt.Sprintf("%d of %s taken: %s", len(nodes), text.Count(limit, "slot"), text.Some(each, few, ", "))
}

func progress(n *Node, now time.Time) string {
	s := fmt.Sprintf("%s for %s", phase.Name(n.Attempt.Phase), text.Age(now.Sub(n.Attempt.Since)))
	if n.Attempt.Phase == phase.None || phase.Ends(n.Attempt.Phase) {
		s = "out of service for " + text.Age(now.Sub(n.SlotSince))
	}
	if !n.Connected {
		s += ", offline"
	}
	if trouble := Trouble(n.Report); trouble != "" {
		s += ", " + trouble
	}
	return s
}

// Trouble puts a report into words, or returns "".
func Trouble(r *pb.Report) string {
	switch r.GetProblem() {
	case pb.Problem_PROBLEM_UNSPECIFIED:
		return ""
	case pb.Problem_PROBLEM_BLOCKED:
		return "blocked: " + r.GetMessage()
	case pb.Problem_PROBLEM_DRAIN_FAILING:
		return "the drain is failing: " + r.GetMessage()
	case pb.Problem_PROBLEM_UNDRAIN_FAILING:
		return "the undrain is failing: " + r.GetMessage()
	case pb.Problem_PROBLEM_ROLLBACK_FAILING:
		return "the rollback is failing: " + r.GetMessage()
	}
	return r.GetMessage()
}

// Explain says what one of the pool's nodes is doing or waits for. For a node at rest it returns "".
// It does not change with time or with other nodes' progress, so that a watcher hears only of this node.
func (p *Pool) Explain(n *Node) string {
	var parts []string
	if !n.Connected {
		parts = append(parts, "offline")
	}
	if n.NotReady {
		parts = append(parts, "not Ready in Kubernetes")
	}
	failure, failed := p.Failures[n.Name]
	switch {
	case failed && !failure.Retry:
		parts = append(parts, "failed: "+failure.Message)
		if n.Slot {
			parts = append(parts, cmp.Or(Trouble(n.Report), doing(n)))
		}
	case p.blocked(n):
		parts = append(parts, Trouble(n.Report))
	case n.Slot && n.Attempt.Phase != phase.Fetched:
		parts = append(parts, cmp.Or(Trouble(n.Report), doing(n)))
	case p.Target == Ref{}:
		parts = append(parts, "its pool has no target yet")
	case p.updated(n) || !n.Connected:
	case !p.fetched(n):
		parts = append(parts, "fetching the target")
	case p.paused():
		parts = append(parts, "waiting: the pool is paused")
	case len(p.Failures) > 0 && !failed:
		parts = append(parts, "waiting: other nodes failed on this target")
	default:
		parts = append(parts, "waiting for a slot")
	}
	if n.Attempt.Phase == phase.Fetched && n.Report.GetProblem() == pb.Problem_PROBLEM_UNDRAIN_FAILING {
		parts = append(parts, Trouble(n.Report))
	}
	if drifted := n.Report.GetDrifted(); len(drifted) > 0 {
		parts = append(parts, "drifted: "+text.Some(drifted, few, ", "))
	}
	return strings.Join(parts, "; ")
}

// doing says what the holder of a slot is busy with after its last phase.
func doing(n *Node) string {
	switch n.Attempt.Phase {
	case phase.Granted:
		if n.Attempt.Cost >= pb.Cost_COST_DRAIN {
			return "draining"
		}
		return "staging"
	case phase.Drained:
		return "staging"
	case phase.Staged:
		if n.Attempt.Cost == pb.Cost_COST_REBOOT {
			return "running pre-reboot hooks"
		}
		return "switching and checking health"
	case phase.Rebooting:
		return "rebooting and checking health"
	case phase.Verified:
		return "returning to service"
	case phase.Failed:
		return "rolling back"
	}
	return "out of service since an earlier attempt"
}

func names(nodes []*Node) string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.Name
	}
	slices.Sort(all)
	return text.Some(all, few, ", ")
}
