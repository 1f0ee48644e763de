package view

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// Audience says whether a view may quote nodes. Whatever a node says in words may have what a hook or a tool printed, and
// no one can tell that from the rest. So for viewers the server says in its own words what the node's codes say.
type Audience int

// The audiences.
const (
	Viewers Audience = iota
	// Editors are all who may read contents: admins too.
	Editors
)

const editorsOnly = "an editor or an admin can read why"

var failures = map[pb.FailureReason]string{
	pb.FailureReason_FAILURE_REASON_DRAIN:           "the drain did not succeed in time",
	pb.FailureReason_FAILURE_REASON_STAGE:           "the change could not be staged",
	pb.FailureReason_FAILURE_REASON_PRE_REBOOT:      "a pre-reboot hook failed",
	pb.FailureReason_FAILURE_REASON_SWITCH:          "the change could not be written, or a reload, restart or reboot failed",
	pb.FailureReason_FAILURE_REASON_MISMATCH:        "after the switch, the machine did not match the target",
	pb.FailureReason_FAILURE_REASON_UNHEALTHY:       "a health check did not pass in time",
	pb.FailureReason_FAILURE_REASON_UNCONFIRMED:     "no server confirmed the update",
	pb.FailureReason_FAILURE_REASON_CHECK:           "the check of a file did not pass",
	pb.FailureReason_FAILURE_REASON_PACKAGES:        "the package manager failed",
	pb.FailureReason_FAILURE_REASON_REFUSED:         "the server refused to let the attempt go on",
	pb.FailureReason_FAILURE_REASON_RELEASED:        "an operator released the node",
	pb.FailureReason_FAILURE_REASON_STILL_UNHEALTHY: "health checks that failed before the update still failed",
}

func failure(reason pb.FailureReason, hook string) string {
	words := cmp.Or(failures[reason], editorsOnly)
	if hook != "" {
		words += ": " + hook
	}
	return words
}

// Message returns what happened in a phase, in words.
func (a Audience) Message(e *record.Event) string {
	switch {
	case a == Editors:
		return e.GetMessage()
	case e.GetPhase() == phase.Failed || e.GetReason() != pb.FailureReason_FAILURE_REASON_UNSPECIFIED:
		return failure(e.GetReason(), e.GetHook())
	}
	return ""
}

// Failure says why a node failed.
func (a Audience) Failure(f *record.Failure) string {
	if a == Editors {
		return f.GetMessage()
	}
	return failure(f.GetReason(), f.GetHook())
}

// node returns a node of the rollout core with no more in its report than the audience may read.
func (a Audience) node(n *rollout.Node) *rollout.Node {
	r := n.Report
	if a == Editors || r == nil {
		return n
	}
	quiet := *n
	quiet.Report = &pb.Report{
		Problem: r.GetProblem(), Config: r.GetConfig(), Hash: r.GetHash(), Drifted: r.GetDrifted(), HealthRequest: r.GetHealthRequest(),
		Message: cmp.Or(r.GetHook(), editorsOnly),
	}
	if r.GetUnhealthy() != "" {
		quiet.Report.Unhealthy = "a health check fails"
	}
	return &quiet
}

// decide gives the rollout core only what the audience may read, so that none of its sentences can hold anything else.
func (a Audience) decide(f *fleet.Fleet, pool string, now time.Time) (*rollout.Pool, *rollout.Decision) {
	p := f.AsOf(pool, now)
	if a != Editors {
		for _, nodes := range [][]*rollout.Node{p.Nodes, p.Movers} {
			for i, n := range nodes {
				nodes[i] = a.node(n)
			}
		}
		for name, failed := range f.PoolFailures(pool) {
			quiet := p.Failures[name]
			quiet.Message = a.Failure(failed)
			p.Failures[name] = quiet
		}
	}
	return p, rollout.Decide(p, now)
}

// Plan returns what a held node would change to reach its target, or nil if it has not said.
func (a Audience) Plan(f *fleet.Fleet, n *fleet.Node) *pb.NodePlan {
	plan := n.GetReport().GetPlan()
	if plan == nil || n.GetHeldBy() == "" || plan.GetConfig() != f.Want(n).GetName() {
		return nil
	}
	if a == Editors {
		return plan
	}
	plan = proto.CloneOf(plan)
	if plan.GetObstacle() != "" {
		plan.Obstacle = editorsOnly
	}
	for _, change := range plan.GetChanges() {
		if change.GetSubject() == pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_ARGUMENT {
			change.Name = text.Argument(change.GetName())
		}
	}
	return plan
}
