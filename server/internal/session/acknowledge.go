package session

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

var attemptID = regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`)

// refusal answers one request, and leaves the session open.
type refusal string

func (r refusal) Error() string { return string(r) }

// Greet records a hello.
func Greet(f *state.Fleet, tx *state.Tx, n *state.Node, session *record.Session, hello *pb.Hello) {
	rec := n.Draft()
	rec.Session, rec.LastSession, rec.Report = session, session.GetId(), cleanReport(hello.GetReport())
	rec.Version, rec.BootId = cleanName(hello.GetVersion()), cleanName(hello.GetBootId())
	can := hello.GetCapabilities()
	rec.Capabilities = &pb.Capabilities{Sandbox: can.GetSandbox(), BootLoader: cleanName(can.GetBootLoader()), OsBackend: cleanName(can.GetOsBackend())}
	if rec.GetRestored().GetUnheard() {
		rebuild(f, tx, rec, n.Pool, hello)
	}
	// Within an attempt, only Done says that the node has moved.
	if open := state.IsOpen(rec.GetAttempt()); !open || hello.GetAttempt() != rec.GetAttempt().GetId() {
		rec.Current = cleanRef(hello.GetCurrent())
		// An attempt that the node does not know must not be granted. One that has a slot keeps it.
		if open && rec.GetSlot() == nil {
			tx.Record(rec.GetAttempt(), phase.Abandoned, "the node no longer knows this attempt")
		}
	}
	// A node in the middle of an attempt that the server does not have is out of service all the same.
	id, last := hello.GetAttempt(), hello.GetPhase()
	// That an operator has released it does not change that, unless it is still held.
	unknown := id != rec.GetAttempt().GetId() || takenAway(rec.GetAttempt()) && rec.GetHeldBy() == ""
	if rec.GetSlot() == nil && attemptID.MatchString(id) && unknown && last >= phase.Granted && !phase.Ends(last) {
		rec.Slot = &record.Slot{Pool: n.Pool, Time: timestamppb.New(tx.Now), Stray: id}
	}
	if attemptID.MatchString(id) && id != rec.GetAttempt().GetId() && id != rec.GetStray().GetId() {
		rec.Stray = &record.Stray{Id: id}
	}
	tx.PutDraft(rec)
}

// Late says whether another session has begun since a stream was opened, so that its hello may tell of the past.
func Late(n *state.Node, former string) bool { return n.GetLastSession() != former }

// Owns says whether a session is a node's newest, which alone may speak for it.
func Owns(session *record.Session, n *state.Node) bool {
	return n.GetSession().GetId() == session.GetId()
}

// End marks a node offline.
func End(tx *state.Tx, n *state.Node) {
	rec := n.Draft()
	rec.Session = nil
	tx.PutDraft(rec)
}

// Report records a report, if it differs from the last.
func Report(tx *state.Tx, n *state.Node, r *pb.Report) {
	if r = cleanReport(r); !proto.Equal(r, n.GetReport()) {
		rec := n.Draft()
		rec.Report = r
		tx.PutDraft(rec)
	}
}

// Acknowledge records a phase, if it is new and may follow the last. Its error is a refusal.
func Acknowledge(f *state.Fleet, tx *state.Tx, n *state.Node, ack *pb.Acknowledgement) error {
	known := ack.GetAttempt() == n.GetAttempt().GetId()
	if known && takenAway(n.GetAttempt()) && (ack.GetPhase() == phase.Abandoned || !reached(n.GetAttempt(), ack.GetPhase())) {
		known = false // The node is winding up what the server has closed.
	}
	switch {
	case !attemptID.MatchString(ack.GetAttempt()):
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
		if err := advance(f, tx, rec, ack); err != nil {
			return err
		}
	case ack.GetPhase() == phase.Fetched:
		if ack.GetTarget().GetHash() == "" || ack.GetCost() < pb.Cost_COST_UNCHANGED {
			return refusal("Fetched must name its target and its cost")
		}
		begin(tx, rec, n.Pool, ack)
	case ack.GetPhase() == phase.Failed || phase.Ends(ack.GetPhase()):
		fileStray(tx, rec, n.Pool, ack)
		// A release, or a deletion, that came too late to stop an attempt does not change what the node runs.
		switch a := rec.GetAttempt(); {
		case ack.GetPhase() != phase.Done:
		case ack.GetAttempt() == a.GetId() && reached(a, phase.Verified):
			rec.Current = a.GetTarget()
		case ack.GetAttempt() == n.GetStray().GetId() && len(n.GetStray().GetPhases()) == 0 && !state.IsOpen(a):
			rec.Current = cleanRef(ack.GetTarget())
		}
	default:
		return refusal("the server has no such attempt open")
	}
	if rec.Report = lasting(rec.GetReport()); ack.GetPhase() == phase.Done {
		rec.Report = nil
		catchUp(f, rec, n.Pool)
		if failing := rec.GetAttempt().GetFailingChecks(); known && len(failing) > 0 {
			rec.Report = &pb.Report{Unhealthy: clean(strings.Join(failing, ", ") + " failed before the update")}
		}
	} else if ack.GetPhase() == phase.Fetched {
		rec.Report = withPlan(rec.GetReport(), ack.GetPlan())
	}
	tx.PutDraft(rec)
	return nil
}

// begin opens an attempt. If the node has forgotten one that is still open, its slot passes to the new one: nothing
// says that the node is back in service.
func begin(tx *state.Tx, rec *record.Node, pool string, ack *pb.Acknowledgement) {
	if old := rec.GetAttempt(); old != nil {
		if state.IsOpen(old) {
			tx.Record(old, phase.Abandoned, "the node began another attempt without ending this one")
		}
		tx.Archive(rec, old)
	}
	rec.Attempt = &record.Attempt{
		Id: ack.GetAttempt(), Pool: pool, Target: cleanRef(ack.GetTarget()), Cost: ack.GetCost(),
		FailingChecks: cleanNames(ack.GetFailingChecks()), Reboot: cleanName(ack.GetReboot()),
	}
	tx.Record(rec.GetAttempt(), phase.Fetched, clean(ack.GetMessage()))
}

func advance(f *state.Fleet, tx *state.Tx, rec *record.Node, ack *pb.Acknowledgement) error {
	attempt := rec.GetAttempt()
	if last := state.LastEvent(attempt).GetPhase(); !phase.Follows(last, ack.GetPhase(), attempt.GetCost()) {
		return refusal(fmt.Sprintf("%s cannot follow %s in an attempt of %s", phase.Name(ack.GetPhase()), phase.Name(last), attempt.GetCost()))
	}
	event := tx.Record(attempt, ack.GetPhase(), clean(ack.GetMessage()))
	latch := state.Latch{Pool: attempt.GetPool(), Hash: attempt.GetTarget().GetHash()}
	switch ack.GetPhase() {
	case phase.Drained:
		if by := attempt.GetDrainSkippedBy(); by != "" {
			event.Message = "the drain was skipped by " + by
		}
	case phase.Failed:
		if event.Reason = ack.GetReason(); ack.GetReason() == pb.FailureReason_FAILURE_REASON_RELEASED && attempt.GetReleasedBy() != "" {
			break
		}
		_, again := f.Failures[latch][rec.GetName()]
		tx.PutFailure(latch, rec.GetName(), &record.Failure{
			Reason: ack.GetReason(), Message: cmp.Or(event.GetMessage(), ack.GetReason().String()), Time: event.GetTime(),
			// An outage of the server looks just like a config that cuts the network, so the config gets a second chance.
			Retry: ack.GetReason() == pb.FailureReason_FAILURE_REASON_UNCONFIRMED && !again,
		})
	case phase.Done:
		rec.Current, rec.Rebooted = attempt.GetTarget(), cmp.Or(attempt.GetReboot(), rec.GetRebooted())
		tx.DeleteFailure(latch, rec.GetName())
	}
	if frees(ack) {
		rec.Slot = nil
	}
	return nil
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

// takenAway says whether an operator ended an attempt without the node's word.
func takenAway(a *record.Attempt) bool {
	last := state.LastEvent(a)
	return last.GetPhase() == phase.Abandoned && last.GetReason() == pb.FailureReason_FAILURE_REASON_RELEASED
}

func frees(ack *pb.Acknowledgement) bool { return phase.Ends(ack.GetPhase()) && !ack.GetStillDrained() }

func reached(a *record.Attempt, p pb.Phase) bool {
	return slices.ContainsFunc(a.GetEvents(), func(e *record.Event) bool { return e.GetPhase() == p })
}
