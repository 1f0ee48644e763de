package session

import (
	"cmp"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// All that a node says is bounded and made printable before it is stored, and so before anyone can see it.
const (
	maxMessage = 1024
	maxName    = 320
	maxNames   = 100
)

func clean(s string) string { return text.Clip(text.Line(text.Clip(s, maxMessage)), maxMessage) }

func cleanName(s string) string { return text.Clip(clean(s), maxName) }

// cleanID keeps the id of a patch only if the server could have made it, since it becomes part of a key.
func cleanID(id string) string {
	if !fleet.IsAttemptID(id) {
		return ""
	}
	return id
}

func cleanNames(names []string) []string {
	var out []string
	for _, name := range names[:min(len(names), maxNames)] {
		out = append(out, cleanName(name))
	}
	return out
}

func cleanRef(r *pb.RenderedRef) *pb.RenderedRef {
	if r.GetName() == "" {
		return nil
	}
	return &pb.RenderedRef{
		Name: cleanName(r.GetName()), Hash: cleanName(r.GetHash()),
		Spec: &pb.Blob{Digest: cleanName(r.GetSpec().GetDigest()), Size: r.GetSpec().GetSize()},
	}
}

// cleanAttempt returns what a hello says of the node's config and attempt.
func cleanAttempt(hello *pb.Hello) *pb.Hello {
	return &pb.Hello{
		Current: cleanRef(hello.GetCurrent()), StillDrained: hello.GetStillDrained(),
		Attempt: hello.GetAttempt(), Phase: hello.GetPhase(), PendingPhase: hello.GetPendingPhase(),
		Target: cleanRef(hello.GetTarget()), Cost: hello.GetCost(), Reboot: cleanName(hello.GetReboot()),
		Patch: cleanID(hello.GetPatch()), Secrets: cleanVersions(hello.GetSecrets()),
	}
}

// cleanReport returns nil for a report that says nothing.
func cleanReport(r *pb.Report) *pb.Report {
	out := lasting(r)
	if r.GetPlan() != nil {
		out = cmp.Or(out, &pb.Report{})
		out.Plan = disruption.Bounded(r.GetPlan())
	}
	if r.GetProblem() != pb.Problem_PROBLEM_UNSPECIFIED {
		out = cmp.Or(out, &pb.Report{})
		out.Problem, out.Config, out.Message = r.GetProblem(), cleanName(r.GetConfig()), clean(r.GetMessage())
		out.Hook, out.Hash = cleanName(r.GetHook()), cleanName(r.GetHash())
	}
	return out
}

// lasting is the part of a report that a new phase does not clear.
func lasting(r *pb.Report) *pb.Report {
	if len(r.GetDrifted()) == 0 && r.GetUnhealthy() == "" && r.GetHealthRequest() == 0 {
		return nil
	}
	return &pb.Report{
		Drifted: cleanNames(r.GetDrifted()), Unhealthy: clean(r.GetUnhealthy()), HealthRequest: r.GetHealthRequest(),
	}
}
