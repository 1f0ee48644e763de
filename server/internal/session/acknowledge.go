package session

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// refusal answers one request, and leaves the session open.
type refusal string

func (r refusal) Error() string { return string(r) }

// Acknowledge records a phase, if it is new and may follow the last. Its error is a refusal.
func Acknowledge(f *fleet.Fleet, tx *state.Tx, n *fleet.Node, ack *pb.Acknowledgement) error {
	known := ack.GetAttempt() == n.GetAttempt().GetId()
	if known && fleet.TakenAway(n.GetAttempt()) && (ack.GetPhase() == phase.Abandoned || !reached(n.GetAttempt(), ack.GetPhase())) {
		known = false // The node is winding up what the server has closed.
	}
	switch {
	case !fleet.IsAttemptID(ack.GetAttempt()):
		return refusal("an attempt's id is 1 to 64 letters, digits and dashes")
	case ack.GetPhase() == phase.Granted:
		return refusal("only the server records Granted")
	case known && reached(n.GetAttempt(), ack.GetPhase()),
		ack.GetAttempt() == n.GetStray().GetId() && slices.Contains(n.GetStray().GetPhases(), ack.GetPhase()):
		return nil
	}
	rec := n.Draft()
	switch {
	case known:
		if err := advance(f, tx, n, rec, ack); err != nil {
			return err
		}
		if ack.GetPhase() == phase.Abandoned && f.Mismatch(n) != "" {
			rec.RefetchedFor = f.ProvenVersions(n).Blob.GetDigest()
		}
		if ack.GetPhase() == phase.Done {
			tx.PutVersions(f.Keep(n))
		}
	case ack.GetPhase() == phase.Fetched:
		if err := begin(tx, rec, n.Pool, ack); err != nil {
			return err
		}
		a, progress := rec.GetAttempt(), f.Progress[n.Pool]
		a.Retries, a.Revision = progress.GetRetries(), f.RevisionOf(n.Pool, a.GetTarget())
		if f.ProvenVersions(n) == nil || f.ProvenVersions(n).Blob.GetDigest() != rec.GetRefetchedFor() {
			rec.RefetchedFor = "" // This attempt was not made for those versions, which may yet come back.
		}
		if a.GetPatch() != "" && a.GetPackages() != nil {
			a.Inventory, a.Undo = f.Inventory(n).GetPackages(), progress.GetPatch().GetUndo() != ""
		}
	case ack.GetPhase() == phase.Failed || phase.Ends(ack.GetPhase()):
		fileStray(tx, rec, n.Pool, ack)
		// A release, or a deletion, that came too late to stop an attempt does not change what the node runs.
		switch a := rec.GetAttempt(); {
		case ack.GetPhase() != phase.Done:
		case ack.GetAttempt() == a.GetId() && reached(a, phase.Verified):
			keep(f, n, rec)
		case ack.GetAttempt() == n.GetStray().GetId() && len(n.GetStray().GetPhases()) == 0 && !fleet.IsOpen(a):
			rec.Current = cleanRef(ack.GetTarget())
		}
	default:
		return refusal("the server has no such attempt open")
	}
	rec.Report = reportAfter(rec, n.GetAttempt(), ack)
	tx.PutNode(rec)
	return nil
}

// begin opens an attempt. If the node has forgotten one that is still open, its slot passes to the new one: nothing
// says that the node is back in service.
func begin(tx *state.Tx, rec *record.Node, pool string, ack *pb.Acknowledgement) error {
	switch {
	case ack.GetTarget().GetHash() == "" || ack.GetCost() < pb.Cost_COST_UNCHANGED:
		return refusal("Fetched must name its target and its cost")
	case ack.GetCost() == pb.Cost_COST_UNCHANGED && len(ack.GetPackages()) > 0:
		return refusal("an attempt that changes packages cannot cost nothing")
	case ack.GetPatch() != cleanID(ack.GetPatch()), ack.GetPatch() != "" && ack.GetReboot() != "":
		return refusal("Fetched must name the patch or the rolling reboot as it was assigned")
	}
	packages, err := listChanges(tx, ack.GetPackages())
	if err != nil {
		return err
	}
	if old := rec.GetAttempt(); old != nil {
		if fleet.IsOpen(old) {
			tx.Record(old, phase.Abandoned, "the node began another attempt without ending this one")
		}
		tx.Archive(rec, old)
	}
	rec.Attempt = &record.Attempt{
		Id: ack.GetAttempt(), Pool: pool, Target: cleanRef(ack.GetTarget()), Cost: ack.GetCost(),
		FailingChecks: cleanNames(ack.GetFailingChecks()), Reboot: cleanName(ack.GetReboot()),
		Patch: ack.GetPatch(), Packages: packages, Repair: cleanID(ack.GetRepair()),
	}
	rec.TakenAway = ""
	tx.Record(rec.GetAttempt(), phase.Fetched, clean(ack.GetMessage()))
	return nil
}

func advance(f *fleet.Fleet, tx *state.Tx, n *fleet.Node, rec *record.Node, ack *pb.Acknowledgement) error {
	attempt := rec.GetAttempt()
	last := fleet.LastEvent(attempt).GetPhase()
	if !phase.Follows(last, ack.GetPhase(), attempt.GetCost()) && !phase.GivesWay(last, ack) {
		return refusal(fmt.Sprintf("%s cannot follow %s in an attempt of %s", phase.Name(ack.GetPhase()), phase.Name(last), attempt.GetCost()))
	}
	event := tx.Record(attempt, ack.GetPhase(), clean(ack.GetMessage()))
	attempt.Inventory = nil
	latch := f.LatchOf(attempt)
	switch ack.GetPhase() {
	case phase.Drained:
		if by := attempt.GetDrainSkippedBy(); by != "" {
			event.Message = "the drain was skipped by " + by
		}
	case phase.Failed:
		event.Reason, event.Hook = ack.GetReason(), cleanName(ack.GetHook())
		if !blamesTarget(attempt, ack.GetReason()) {
			break
		}
		_, again := f.Failures[latch][rec.GetName()]
		tx.PutFailure(latch, rec.GetName(), &record.Failure{
			Reason: ack.GetReason(), Message: cmp.Or(event.GetMessage(), ack.GetReason().String()), Time: event.GetTime(),
			Hook: event.GetHook(), Want: fleet.BeyondConfig(attempt.GetTarget().GetHash()),
			// An outage of the server looks just like a config that cuts the network, so the config gets a second chance.
			Retry: ack.GetReason() == pb.FailureReason_FAILURE_REASON_UNCONFIRMED && !again,
		})
	case phase.Done:
		keep(f, n, rec)
		rec.Rebooted = cmp.Or(attempt.GetReboot(), rec.GetRebooted())
		rec.PostponeTime = nil
		tx.DeleteFailure(latch, rec.GetName())
		if latch.Patch != "" {
			tx.DeleteFailure(f.TargetLatchOf(attempt), rec.GetName())
		}
	case phase.Abandoned:
		if ack.GetPostponed() {
			rec.PostponeTime = event.GetTime()
		}
	}
	if frees(ack) {
		rec.Slot = nil
	}
	return nil
}

// keep notes in a node's draft that it runs what its attempt brought.
func keep(f *fleet.Fleet, n *fleet.Node, rec *record.Node) {
	attempt := rec.GetAttempt()
	if fleet.Upgrades(attempt) {
		rec.UpgradedBy, rec.Undone = attempt.GetPatch(), false
	} else if attempt.GetUndo() {
		rec.Undone = true
	}
	if patch := attempt.GetPatch(); patch != "" {
		if rec.Patched, rec.Lacked = patch, ""; n.GetPatched() == patch {
			rec.Lacked = f.Lack(&fleet.Node{Node: rec, Pool: n.Pool})
		}
	}
	rec.Current, rec.RefetchedFor, rec.Trial = attempt.GetTarget(), "", f.TrialAfter(n)
	rec.LostSecrets = f.StillLost(n)
	if attempt.GetRepair() == rec.GetRepair() {
		rec.Repair = ""
	}
}

// blamesTarget says whether an attempt's failure counts against its target.
func blamesTarget(attempt *record.Attempt, reason pb.FailureReason) bool {
	released := reason == pb.FailureReason_FAILURE_REASON_RELEASED && attempt.GetReleasedBy() != ""
	return !released && reason != pb.FailureReason_FAILURE_REASON_STILL_UNHEALTHY
}

// fileStray records the winding up of an attempt that the server does not have. That is history: it latches no failure.
func fileStray(tx *state.Tx, rec *record.Node, pool string, ack *pb.Acknowledgement) {
	stray := &record.Attempt{Id: ack.GetAttempt(), Pool: pool, Target: cleanRef(ack.GetTarget())}
	tx.Record(stray, ack.GetPhase(), clean(ack.GetMessage())).Reason = ack.GetReason()
	tx.Archive(rec, stray)
	if rec.GetStray().GetId() != ack.GetAttempt() {
		rec.Stray = &record.Stray{Id: ack.GetAttempt()}
	}
	rec.Stray.Phases = append(rec.Stray.Phases, ack.GetPhase())
	if frees(ack) && rec.GetSlot().GetStray() == ack.GetAttempt() {
		rec.Slot = nil
	}
}

func frees(ack *pb.Acknowledgement) bool { return phase.Ends(ack.GetPhase()) && !ack.GetStillDrained() }

func reached(a *record.Attempt, p pb.Phase) bool {
	return slices.ContainsFunc(a.GetEvents(), func(e *record.Event) bool { return e.GetPhase() == p })
}
