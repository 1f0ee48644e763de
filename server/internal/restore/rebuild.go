package restore

import (
	"cmp"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// rebuilt marks the phases that a restore lost, whose times are those of the hello.
const rebuilt = "as the node said after the restore"

// Rebuild brings a node's record from a restored backup up to the node's first hello. What the node says holds over the
// record, which is older. The hello must be fit to store.
func Rebuild(f *fleet.Fleet, tx *state.Tx, rec *record.Node, pool string, hello *pb.Hello) {
	rec.Current = hello.GetCurrent()
	rec.LostSecrets = f.UnknownSecrets(&fleet.Node{Node: rec, Pool: pool}, hello)
	if a := rec.GetAttempt(); fleet.IsOpen(a) && (a.GetId() != hello.GetAttempt() || phase.Ends(hello.GetPhase())) {
		end(tx, a, rec.GetRestored().GetRan(), hello)
	}
	recorded := receipted(hello)
	slot := &record.Slot{Pool: cmp.Or(rec.GetSlot().GetPool(), pool), Time: cmp.Or(rec.GetSlot().GetTime(), timestamppb.New(tx.Now))}
	switch a := rec.GetAttempt(); {
	case a.GetId() == hello.GetAttempt() && fleet.TakenAway(a):
	case len(recorded) > 0 && fleet.IsAttemptID(hello.GetAttempt()):
		resume(f, tx, rec, pool, hello, recorded)
		rec.Slot = slot
	case hello.GetStillDrained():
		rec.Slot = slot
	case !fleet.IsOpen(a):
		rec.Slot = nil
	}

	// A hold, or a move to another pool, may be among what was lost. Only a person can tell where such a node belongs.
	latest := rec.GetCurrent()
	if len(recorded) > 0 {
		latest = hello.GetTarget()
	}
	moved := fleet.Moved(&record.Node{Current: latest, Restored: rec.GetRestored()})
	if latest == nil && rec.GetRestored().GetReadmitted() || moved && fleet.RenderedFor(latest) != pool {
		rec.HeldBy = cmp.Or(rec.GetHeldBy(), fleet.Restorer)
	}
	rec.Restored = &record.Restored{Hashes: rec.GetRestored().GetHashes()}
}

// end closes an attempt that ended while no one kept a record. Ran is the hash that the node had before it.
func end(tx *state.Tx, a *record.Attempt, ran string, hello *pb.Hello) {
	switch target := a.GetTarget().GetHash(); {
	case a.GetId() == hello.GetAttempt():
		tx.Record(a, hello.GetPhase(), rebuilt)
	case target == hello.GetCurrent().GetHash() && target != ran:
		tx.Record(a, phase.Done, "the node runs the target; the restore lost the phases on the way")
	default:
		tx.Record(a, phase.Abandoned, "the restore lost how this attempt ended")
	}
}

// receipted returns the phases of the node's open attempt that it has receipts for, if it has been granted. It sends the others.
func receipted(hello *pb.Hello) (phases []pb.Phase) {
	last, pending := hello.GetPhase(), hello.GetPendingPhase()
	if hello.GetTarget() == nil || last < phase.Granted || phase.Ends(last) {
		return nil
	}
	through := last
	if pending != phase.None {
		through = pending - 1
	}
	if last == phase.Failed && (pending == phase.None || pending == phase.Failed) {
		if phases = []pb.Phase{phase.Fetched, phase.Granted}; pending == phase.None {
			phases = append(phases, phase.Failed) // How far it had come is not known.
		}
		return phases
	}
	for previous, next := phase.None, phase.Fetched; next <= min(through, phase.Verified); next++ {
		if next <= phase.Granted || phase.Follows(previous, next, hello.GetCost()) {
			phases, previous = append(phases, next), next
		}
	}
	return phases
}

// resume opens the node's attempt again, so that a node which has switched can finish and need not roll back.
func resume(f *fleet.Fleet, tx *state.Tx, rec *record.Node, pool string, hello *pb.Hello, phases []pb.Phase) {
	if old := rec.GetAttempt(); old.GetId() != hello.GetAttempt() {
		if old != nil {
			tx.Archive(rec, old)
		}
		rec.Attempt = &record.Attempt{
			Id: hello.GetAttempt(), Pool: pool, Target: hello.GetTarget(), Cost: hello.GetCost(), Reboot: hello.GetReboot(),
			Patch: hello.GetPatch(),
		}
	}
	a := rec.GetAttempt()
	a.Evicted = a.GetEvicted() || hello.GetPhase() > phase.Granted
	for _, p := range phases {
		if p <= fleet.LastEvent(a).GetPhase() {
			continue
		}
		event := tx.Record(a, p, rebuilt)
		if latch := f.LatchOf(a); p == phase.Failed && f.Head.Pools[latch.Pool] != nil {
			tx.PutFailure(latch, rec.GetName(), &record.Failure{
				Message: "the restore lost why; the node's own log has it", Time: event.GetTime(), Want: fleet.BeyondConfig(a.GetTarget().GetHash()),
			})
		}
	}
}
