package session

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/findings"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/clones"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/restore"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// Greet records a hello, and says whether its session is now the node's. If it is not, the hello may come from a second
// machine: the transaction must still be committed, and the stream must then end.
func Greet(f *fleet.Fleet, tx *state.Tx, n *fleet.Node, session *record.Session, hello *pb.Hello, trust *record.NodeTrust) (admitted bool) {
	rec := n.Draft()
	from := &record.Process{Id: cleanName(hello.GetProcess()), BootId: cleanName(hello.GetBootId())}
	if !clones.Admit(rec, clones.Hello{Hello: hello, From: from, Live: f.Connected(n), Sighting: tx.Sequence()}) {
		if !proto.Equal(rec, n.Node) {
			tx.PutNode(rec)
		}
		return false
	}
	rec.Session, rec.LastSession = session, session.GetId()
	rec.Report = cleanReport(hello.GetReport())
	rec.Version, rec.ProtocolLevel = cleanName(hello.GetVersion()), hello.GetProtocolLevel()
	rec.BootId, rec.Trust = from.GetBootId(), trust
	rec.Keys = keyProgress(f, hello.GetKeys())
	can := hello.GetCapabilities()
	rec.Capabilities = &pb.Capabilities{
		Sandbox: can.GetSandbox(), BootLoader: cleanName(can.GetBootLoader()), OsBackend: cleanName(can.GetOsBackend()),
		PackageManager: cleanName(can.GetPackageManager()), Platform: cleanName(can.GetPlatform()), Checked: can.GetChecked(),
		Answers: can.GetAnswers(),
	}
	rec.Capabilities.Unusual = findings.Unusual(rec.GetCapabilities(), can.GetUnusual())
	if rec.GetRestored().GetUnheard() {
		restore.Rebuild(f, tx, rec, n.Pool, cleanAttempt(hello))
	}
	compareAttempts(tx, rec, n.Pool, hello)
	tx.PutNode(rec)
	tx.PutFacts(n, cleanFacts(hello.GetFacts()))
	return true
}

// compareAttempts holds the attempt in a hello against the one on record.
func compareAttempts(tx *state.Tx, rec *record.Node, pool string, hello *pb.Hello) {
	id, attempt := hello.GetAttempt(), rec.GetAttempt()
	open, known := fleet.IsOpen(attempt), id == attempt.GetId()
	// Within an attempt, only Done says that the node has moved.
	if !open || !known {
		rec.Current = cleanRef(hello.GetCurrent())
	}
	// An attempt that the node does not know must not be granted. One that has a slot keeps it.
	if open && !known && rec.GetSlot() == nil {
		tx.Record(attempt, phase.Abandoned, "the node no longer knows this attempt")
	} else if open {
		attempt.Forgotten = !known
	}
	if !fleet.IsAttemptID(id) {
		return
	}
	// A node in the middle of an attempt that the server does not have is out of service all the same.
	// That an operator has released it does not change that, unless it is still held.
	stray := !known || fleet.TakenAway(attempt) && rec.GetHeldBy() == ""
	if last := hello.GetPhase(); stray && rec.GetSlot() == nil && last >= phase.Granted && !phase.Ends(last) {
		rec.Slot = &record.Slot{Pool: pool, Time: timestamppb.New(tx.Now), Stray: id}
	}
	if !known && id != rec.GetStray().GetId() {
		rec.Stray = &record.Stray{Id: id}
	}
}

// Late says whether another session has begun since a stream was opened, so that its hello may tell of the past.
func Late(n *fleet.Node, former string) bool { return n.GetLastSession() != former }

// Owns says whether a session is a node's newest, which alone may speak for it.
func Owns(session *record.Session, n *fleet.Node) bool {
	return n.GetSession().GetId() == session.GetId()
}

// End records the end of a session. The node is offline unless it has a newer one. HungUp means that the node's end of the
// stream closed it.
func End(tx *state.Tx, n *fleet.Node, session *record.Session, hungUp bool) {
	rec := n.Draft()
	resolved := hungUp && clones.HungUp(rec, session.GetId())
	if Owns(session, n) {
		rec.Session = nil
	} else if !resolved {
		return
	}
	tx.PutNode(rec)
}
