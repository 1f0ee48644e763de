package update

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Move is the next thing to do. While it is being done, another answer from next interrupts it.
type Move struct {
	step     journal.Step
	target   journal.Ref      // for fetch, and for a clearReport that comes before one
	repair   bool             // for fetch
	repairID string           // for fetch
	reboot   journal.Reboot   // for fetch
	patch    journal.Patch    // for fetch
	why      string           // for giveUp
	reason   pb.FailureReason // for giveUp
}

func because(why string) Move {
	return Move{step: giveUp, why: why, reason: pb.FailureReason_FAILURE_REASON_REFUSED}
}

// next chooses what to do from the journal and the latest assignment, which is nil while there is no server.
func next(s journal.State, assigned *pb.Assignment) Move {
	a, target := s.Attempt, journal.RefOf(assigned.GetTarget())
	receipted := len(s.Outbox) == 0
	switch {
	case a.ID == "":
		return idle(s, assigned)
	case assigned.GetTakenAway() == a.ID && !a.Killed:
		return Move{step: killPackages}
	case a.Outcome != phase.None:
		return Move{step: a.Step}
	case a.Refused != "":
		return because(a.Refused)
	case a.Stuck != "":
		return Move{step: giveUp, why: a.Stuck, reason: pb.FailureReason_FAILURE_REASON_SWITCH}
	case assigned != nil && assigned.GetAttempt() != a.ID && (receipted || a.Phase > phase.Fetched):
		return because("the server does not have this attempt")
	case assigned.GetRelease() && assigned.GetAttempt() == a.ID:
		return Move{step: giveUp, why: "an operator released the node", reason: pb.FailureReason_FAILURE_REASON_RELEASED}
	case a.Step == awaitGrant && assigned != nil && !granted(a, assigned) && assigned.GetReboot().GetId() != a.Reboot.ID:
		return because("a rolling reboot was asked for, or called off")
	case a.Step == awaitGrant && assigned != nil && !granted(a, assigned) && assigned.GetPatch().GetId() != a.Patch.ID:
		return because("a patch was asked for, or called off")
	case a.Step == awaitGrant && receipted && !granted(a, assigned) && assigned.GetFetchAgain():
		return because("another node was granted other versions of its packages")
	case assigned != nil && differ(target, a.Target) && mayAbandon(a) && (target.Hash != a.Target.Hash || a.Step == awaitGrant && !granted(a, assigned)):
		return because("the target changed")
	case a.Step == awaitGrant && assigned != nil && !granted(a, assigned) && assigned.GetRepair() != a.RepairID:
		return because("a repair was asked for, or called off")
	case a.Repair && a.Step == awaitGrant && assigned != nil && !granted(a, assigned) && !repairs(s, assigned):
		return because("no repair is called for any more")
	case a.Step == awaitGrant && assigned != nil && !granted(a, assigned) && mayCostLess(a, assigned):
		return because("the disruption rules changed")
	case a.Step == confirm && receipted, a.Step == awaitGrant && receipted && a.Cost == pb.Cost_COST_UNCHANGED:
		return Move{step: keep}
	case a.Step == confirm:
		return Move{step: confirm}
	case !receipted:
		return Move{}
	case a.Step == drain && granted(a, assigned) && assigned.GetGrant().GetSkipDrain():
		return Move{step: skipDrain}
	case a.Step != awaitGrant:
		return Move{step: a.Step}
	case granted(a, assigned):
		return Move{step: takeGrant}
	}
	return Move{}
}

func idle(s journal.State, assigned *pb.Assignment) Move {
	target := journal.RefOf(assigned.GetTarget())
	if assigned == nil || len(s.Outbox) > 0 {
		return Move{}
	}
	repair, reboot := repairs(s, assigned), journal.Reboot{ID: assigned.GetReboot().GetId(), IfRequired: assigned.GetReboot().GetIfRequired()}
	patch := journal.PatchOf(assigned.GetPatch())
	owes := repair || reboot.ID != "" || patch.ID != ""
	// A slot with no attempt is left from an earlier one, and only ending an attempt frees it.
	wanted := target.Name != "" && !assigned.GetBarred() && (differ(target, s.Current) || assigned.GetGrant() != nil || owes)
	switch {
	case s.Report != journal.Report{} && !wanted && !s.UndrainOwed:
		return Move{step: clearReport}
	case s.Report != journal.Report{} && wanted && !s.Report.IsAbout(target):
		return Move{step: clearReport, target: target}
	case wanted:
		return Move{step: fetch, target: target, repair: repair, repairID: assigned.GetRepair(), reboot: reboot, patch: patch}
	case s.UndrainOwed:
		return Move{step: undrainAlone}
	}
	return Move{}
}

// differ says whether two wants do. With other inputs a want keeps its name.
func differ(a, b journal.Ref) bool { return a.Name != b.Name || a.Hash != b.Hash }

// successor returns the target that a failing undrain or rollback could give way to, if there is one. While anything has no receipt,
// the server may not know yet that the node failed on it.
func successor(s journal.State, assigned *pb.Assignment) (journal.Ref, bool) {
	target := journal.RefOf(assigned.GetTarget())
	return target, len(s.Outbox) == 0 && target.Hash != "" && target.Hash != s.Current.Hash && !assigned.GetBarred()
}

// repairs says whether a person has asked for a repair, or the node has drifted from its target in a pool that wants that put right.
func repairs(s journal.State, assigned *pb.Assignment) bool {
	if assigned.GetRepair() != "" {
		return true
	}
	repairable := func(path string) bool { return !slices.Contains(s.Unrepairable, path) }
	return slices.ContainsFunc(s.Drifted, repairable) && assigned.GetTarget().GetHash() == s.Current.Hash && repairsDrift(assigned)
}

// mayCostLess says whether an attempt that would drain was priced by other rules than an assignment has. The server holds
// that price against the pool's windows, unless the node is held anyway.
func mayCostLess(a journal.Attempt, assigned *pb.Assignment) bool {
	then := &pb.Assignment{}
	return a.Cost >= pb.Cost_COST_DRAIN && !assigned.GetReportPlan() &&
		proto.Unmarshal(a.Policy, then) == nil && !proto.Equal(then.GetDisruption(), assigned.GetDisruption())
}

func repairsDrift(assigned *pb.Assignment) bool {
	return assigned.GetRollout().GetDrift() == pb.DriftPolicy_DRIFT_POLICY_REPAIR
}

func granted(a journal.Attempt, assigned *pb.Assignment) bool {
	return assigned.GetGrant().GetAttempt() == a.ID
}

// mayAbandon says whether nothing has been switched, or promised to be.
func mayAbandon(a journal.Attempt) bool { return a.Phase <= phase.Staged && a.SwitchBoot == "" }
