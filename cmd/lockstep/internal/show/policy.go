package show

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// step returns "1/3" for a rollout that is at the first of three steps, and "" for one that is at none. A pool can be
// updated and still at a step, whose soak or approval the pools after it wait for.
func step(p *pb.Pool) string {
	if p.GetStep() == 0 || client.Updated(p) && p.GetUpdatedCount() == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", p.GetStep(), len(p.GetSpec().GetRollout().GetSteps()))
}

// reboot says which nodes a rolling reboot is for, or returns "".
func reboot(p *pb.Pool) string {
	switch {
	case p.GetReboot() == nil:
		return ""
	case p.GetReboot().GetIfRequired():
		return "if-required"
	}
	return "all"
}

// policyFields gives the single values of a policy. Defaults are empty.
func policyFields(policy *pb.RolloutPolicy) [][2]string {
	var offline, fallback string
	if policy.GetOfflineNodes() == pb.OfflinePolicy_OFFLINE_POLICY_IGNORE {
		offline = "Ignore"
	}
	if policy.GetBootFallback() == pb.BootFallbackPolicy_BOOT_FALLBACK_POLICY_OPTIONAL {
		fallback = "Optional"
	}
	return [][2]string{
		{"Max failures", amount(policy.GetMaxFailures())},
		{"Offline nodes", offline},
		{"Boot fallback", fallback},
		{"After", strings.Join(policy.GetAfter(), ", ")},
		{"Topology", topology(policy.GetTopology())},
		{"Order by", policy.GetOrderBy()},
		{"Drain timeout", length(policy.GetDrainTimeout())},
		{"Health timeout", length(policy.GetHealthTimeout())},
		{"Confirm timeout", length(policy.GetConfirmTimeout())},
	}
}

func topology(t *pb.Topology) string {
	s := t.GetLabel()
	if limit := amount(t.GetMaxUnavailable()); limit != "" {
		s += ", at most " + limit + " unavailable in a zone"
	}
	if t.GetOneAtATime() {
		s += ", one zone at a time"
	}
	return s
}

func steps(p *pb.Pool) Table {
	t := Table{Header: []string{"STEP", "NODES", "SOAK", "APPROVE", "STATE"}}
	for i, s := range p.GetSpec().GetRollout().GetSteps() {
		var state string
		switch n := int32(i + 1); {
		case client.Updated(p) && step(p) == "":
		case p.GetStep() == 0 || n < p.GetStep():
			state = "passed"
		case n == p.GetStep() && p.GetAwaitingApproval():
			state = "waits for approval"
		case n == p.GetStep():
			state = "under way"
		}
		t.add("", fmt.Sprint(i+1), amount(s.GetNodes()), length(s.GetSoak()), yesNo(s.GetApprove()), state)
	}
	return t
}

func windows(policy *pb.RolloutPolicy) Table {
	t := Table{Header: []string{"DAYS", "START", "LENGTH", "TIME-ZONE"}}
	for _, w := range policy.GetWindows() {
		t.add("", cmp.Or(strings.Join(w.GetDays(), ","), "every day"), w.GetStart(), length(w.GetLength()), cmp.Or(w.GetTimeZone(), "UTC"))
	}
	return t
}

func amount(a *pb.Amount) string {
	switch {
	case a == nil:
		return ""
	case a.GetPercent():
		return number(a.GetValue()) + "%"
	}
	return number(a.GetValue())
}

// length spells a duration as a policy would.
func length(d *durationpb.Duration) string {
	if d == nil {
		return ""
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.AsDuration().String())
}
