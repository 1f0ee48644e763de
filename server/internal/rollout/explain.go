package rollout

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// ordinaryReboot is how long a node may be away before that is worth a hint.
const ordinaryReboot = 2 * time.Minute

// Explain says what one of the pool's nodes is doing or waits for. For a node at rest it returns "".
// It has no durations and no counts, so that a watcher hears of a node only when its lot changes.
func (d *Decision) Explain(n *Node) string {
	p := d.pool
	var parts []string
	if n.Unheard {
		parts = append(parts, "offline, and not heard from since the restore")
	} else if !n.Connected {
		parts = append(parts, "offline")
	}
	if n.ahead() {
		parts = append(parts, "runs a newer config than the restored backup has")
	}
	if n.NotReady {
		parts = append(parts, "not Ready in Kubernetes")
	}
	parts = append(parts, Hold(n), Conflict(n))
	if p.Task.Kind != Reboot && n.Task != "" && !n.Slot && (n.fetched() || !n.Connected) {
		parts = append(parts, "has yet to take "+p.sought())
	}
	failure, failed := p.Failures[n.Name]
	switch {
	case failed && !failure.Retry && (!failure.OfPatch || !p.late(n)):
		parts = append(parts, "failed: "+failure.Message)
		if n.Slot {
			parts = append(parts, Doing(n))
		}
	case n.Obstacle != "":
		parts = append(parts, "blocked: "+n.Obstacle)
	case n.blocked():
		parts = append(parts, Trouble(n.Report))
	case n.Slot && n.Attempt.Phase != phase.Fetched:
		parts = append(parts, Doing(n))
	case p.Target == Ref{}:
		parts = append(parts, "its pool has no target yet")
	case n.updated() && n.Connected && n.HeldBy == "" && p.PatchWaits:
		parts = append(parts, "waiting: the patch starts once the pool's target has rolled out")
	case n.updated() || !n.Connected || n.Identity != OneMachine:
	case n.postponing() && !n.fetched():
		parts = append(parts, Trouble(n.Report))
	case !n.fetched():
		parts = append(parts, "fetching "+p.sought())
	case n.HeldBy == "":
		parts = append(parts, d.awaited(n))
	}
	if n.Attempt.Phase == phase.Fetched && n.Report.GetProblem() == pb.Problem_PROBLEM_UNDRAIN_FAILING {
		parts = append(parts, Trouble(n.Report))
	}
	if unhealthy := n.Report.GetUnhealthy(); unhealthy != "" {
		parts = append(parts, "unhealthy: "+unhealthy)
	}
	if drifted := n.Report.GetDrifted(); len(drifted) > 0 {
		parts = append(parts, "drifted: "+text.Some(drifted, few, ", "))
	}
	return join(parts...)
}

// Hold says who holds a node and how to undo that, or returns "".
func Hold(n *Node) string {
	if n.HeldBy == "" {
		return ""
	}
	return fmt.Sprintf("held by %s until `lockstep node unhold %s`", n.HeldBy, n.Name)
}

// Conflict says that two machines have a node's identity or may have, and what to do, or returns "".
func Conflict(n *Node) string {
	switch {
	case n.Identity == Unsure:
		return "another daemon has said hello under its name; waiting to see that the earlier one is gone"
	case n.Identity == TwoMachines && n.Slot && !n.Connected:
		return fmt.Sprintf("two machines have its identity, and the one that holds the slot is away; "+
			"if that one is gone for good, run `lockstep node release %s`", n.Name)
	case n.Identity == TwoMachines:
		return fmt.Sprintf("two machines have its identity, so it gets no grant; stop the copy's daemon, "+
			"or cut both off by joining one with a token from `lockstep token create --replace %s`", n.Name)
	}
	return ""
}

func (d *Decision) awaited(n *Node) string {
	switch d.gate.holds(n) {
	case forResume:
		return "waiting: the pool is paused"
	case forLostConfigs:
		return "waiting: the pool's target may be out of date"
	case forFailures:
		return "waiting: other nodes failed on this target"
	case forUpstream:
		return "waiting for the pools that come first"
	case forHealthyCanaries:
		return "waiting: an unhealthy node is no canary"
	case forStep:
		return "waiting for a later step"
	case forOrder:
		return "waiting for the nodes with a lower " + d.pool.Policy.GetOrderBy()
	case forWindow:
		return "waiting for a window"
	case forZone:
		return "waiting for a slot in its zone"
	case forControlPlane:
		return "waiting: control-plane nodes go one at a time"
	}
	return "waiting for a slot"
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
	case pb.Problem_PROBLEM_NOT_HEALTHY_YET:
		return "not healthy yet: " + r.GetMessage()
	case pb.Problem_PROBLEM_POSTPONED:
		return "postponed, and will ask again: " + r.GetMessage()
	case pb.Problem_PROBLEM_STUCK:
		return "stuck: " + r.GetMessage()
	case pb.Problem_PROBLEM_REBOOT_WAITS:
		return "the reboot waits: " + r.GetMessage()
	}
	return r.GetMessage()
}

// Overdue says whether a node went offline to reboot, and has been away for longer than that ordinarily takes.
func (d *Decision) Overdue(n *Node) bool {
	return !n.Connected && n.Attempt.Phase == phase.Rebooting && d.now.Sub(n.Attempt.Since) >= ordinaryReboot
}

// Remedy names the command that frees a slot whose holder may be stuck, or returns "".
func (d *Decision) Remedy(n *Node) string {
	switch problem := n.Report.GetProblem(); {
	case !n.Connected && n.Attempt.Phase == phase.Rebooting && !d.Overdue(n):
	case !n.Connected:
		return fmt.Sprintf("if %[1]s does not come back, `lockstep node release %[1]s` frees its slot", n.Name)
	case problem == pb.Problem_PROBLEM_DRAIN_FAILING:
		return fmt.Sprintf("`lockstep node release %s` lets the next node go", n.Name)
	case problem == pb.Problem_PROBLEM_NOT_HEALTHY_YET, problem == pb.Problem_PROBLEM_POSTPONED:
	case problem == pb.Problem_PROBLEM_REBOOT_WAITS:
	case problem != pb.Problem_PROBLEM_UNSPECIFIED:
		return fmt.Sprintf("mend it, or free its slot with `lockstep node release --force %s`", n.Name)
	}
	return ""
}

// Doing says what the holder of a slot is busy with after its last phase.
func Doing(n *Node) string { return cmp.Or(Trouble(n.Report), busy(n.Attempt)) }

func busy(a Attempt) string {
	switch {
	case a.Phase == phase.Failed:
		return "rolling back"
	case a.Phase == phase.Verified:
		return "returning to service"
	case phase.Ends(a.Phase), a.Phase <= phase.Fetched:
		return "out of service since an earlier attempt"
	case a.Released:
		return "released, and undoing its attempt"
	case a.Phase == phase.Granted && a.Cost >= pb.Cost_COST_DRAIN:
		return "draining"
	case a.Phase <= phase.Drained:
		return "staging"
	case a.Phase == phase.Rebooting:
		return "rebooting and checking health"
	case a.Cost == pb.Cost_COST_REBOOT:
		return "running pre-reboot hooks"
	}
	return "switching and checking health"
}
