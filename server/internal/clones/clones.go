// Package clones has the rules for two machines with one identity, as when a disk was copied. It does no I/O: each
// function edits a draft of a node's record.
//
// The rules keep two things true:
//
//   - A slot serves one machine. While a node holds a slot, a hello from another process is admitted only if nothing
//     suggests that it comes from another machine. A process that is refused learns of no grant, and cannot touch the
//     attempt.
//   - A node gets no grant while a second machine may be running. That is a conflict, and it lasts until one of the
//     machines has been silent for wire.ConflictQuiet.
//
// A daemon that restarts, or whose machine reboots, has hung up and knows its attempt, and so waits for nothing.
package clones

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// remembered is how many of a node's processes stay on record.
const remembered = 4

// claim is how a hello from another process stands to the node's slot.
type claim int

const (
	// noSlot means that there is no slot to protect.
	noSlot claim = iota
	// holder means that the process is inside the granted attempt. It goes on with that whatever the server says.
	holder
	// heir means that the process knows why the node holds a slot, or runs in the same boot as the process that did.
	heir
	// doubtful means that the process may be the daemon after it lost its journal, or on another machine. Only the
	// silence of the earlier process tells them apart.
	doubtful
	// stranger means that the process runs in another boot, and knows less of the granted attempt than the node has
	// acknowledged. The machine with the slot may be rebooting, so its silence proves nothing.
	stranger
)

// Hello is a hello, and what the server knows as it arrives.
type Hello struct {
	*pb.Hello
	// From is its process.
	From *record.Process
	// Live means that the node has a session already.
	Live bool
	// Sighting is a number that no earlier conflict of the node had.
	Sighting int64
}

// Admit says whether a hello may take the node's session over, and notes what it shows of a second machine.
func Admit(rec *record.Node, hello Hello) bool {
	from := hello.From
	if from.GetId() == "" && from.GetBootId() == "" {
		return true // An agent that names neither cannot be told from another.
	}
	conflict := &record.Conflict{Sighting: hello.Sighting, Proven: rec.GetConflict().GetProven()}
	if hello.Live {
		conflict.Session = rec.GetSession().GetId()
	}
	settled := conflict.GetProven() && hello.Live
	returned := cameBack(rec.GetRecentProcesses(), from)
	conflict.Proven = conflict.GetProven() || returned
	remember(rec, from)

	admitted, suspect := true, returned
	if rec.GetProcess() == nil || same(rec.GetProcess(), from) {
		conflict.OutOfService = rec.GetConflict().GetOutOfService()
	} else {
		switch c := claimOf(rec, hello); {
		case c == stranger:
			admitted, conflict.Proven = false, true
		case settled:
			admitted = false // The machine that has the session keeps it, so that the two do not take turns.
		case c == doubtful:
			admitted, conflict.SuccessorWaits = false, !hello.Live
		case c != holder && hello.Live:
			admitted, suspect = c == noSlot, true
		}
	}
	if admitted {
		rec.Process = from
	} else {
		conflict.OutOfService = outOfService(hello.Hello)
	}
	// A successor that asks again is no new sign of the process that it waits for.
	stillWaiting := conflict.GetSuccessorWaits() && rec.GetConflict().GetSuccessorWaits() && !returned
	if (suspect || !admitted) && !stillWaiting {
		rec.Conflict = conflict
	}
	return admitted
}

func claimOf(rec *record.Node, hello Hello) claim {
	attempt := rec.GetAttempt()
	last := fleet.LastEvent(attempt).GetPhase()
	granted := fleet.IsOpen(attempt) && last >= phase.Granted && !attempt.GetForgotten()
	id := hello.GetAttempt()
	known := id != "" && id == attempt.GetId()
	sameBoot := hello.From.GetBootId() == rec.GetProcess().GetBootId()
	switch {
	case rec.GetSlot() == nil:
		return noSlot
	case !granted && (sameBoot || known || hello.GetStillDrained() || id != "" && id == rec.GetStray().GetId()):
		return heir
	case !granted:
		return doubtful
	case known && hello.GetPhase() != phase.Fetched:
		return holder
	case known && last == phase.Granted && sameBoot:
		return heir
	case known && last == phase.Granted, sameBoot:
		return doubtful
	}
	return stranger
}

func outOfService(hello *pb.Hello) bool {
	return hello.GetStillDrained() || hello.GetPhase() >= phase.Granted && !phase.Ends(hello.GetPhase())
}

// AwaitsHeartbeat says whether a heartbeat of the node's process would prove a conflict: another process has said hello
// since, and was refused.
func AwaitsHeartbeat(rec *record.Node) bool {
	conflict := rec.GetConflict()
	return conflict != nil && !conflict.GetProven() && cameBack(rec.GetRecentProcesses(), rec.GetProcess())
}

// Prove notes the heartbeat that AwaitsHeartbeat waits for.
func Prove(rec *record.Node, sighting int64) {
	rec.Conflict = &record.Conflict{Proven: true, Sighting: sighting, OutOfService: rec.GetConflict().GetOutOfService()}
}

// HungUp notes that a process has ended its session itself, and says whether that ends a conflict. It does if the only
// sign of a second machine was that a hello overtook the end of this session, as happens when a daemon restarts quickly.
func HungUp(rec *record.Node, session string) bool {
	conflict := rec.GetConflict()
	if conflict.GetProven() || conflict.GetSession() != session {
		return false
	}
	rec.Conflict = nil
	return true
}

// Quiet ends a conflict in which one machine has been silent for long enough.
func Quiet(rec *record.Node) {
	if rec.GetConflict().GetSuccessorWaits() {
		rec.Process = nil
	} else if rec.GetProcess() != nil {
		remember(rec, rec.GetProcess()) // Its next hello then proves nothing.
	}
	rec.Conflict = nil
}

// same goes by the boot where a daemon of level 1 names no process.
func same(a, b *record.Process) bool {
	if a.GetId() != "" && b.GetId() != "" {
		return a.GetId() == b.GetId()
	}
	return a.GetBootId() == b.GetBootId()
}

// cameBack says whether a process or its boot speaks again after another has. One machine never does that.
func cameBack(recent []*record.Process, p *record.Process) bool {
	if len(recent) == 0 || same(recent[len(recent)-1], p) {
		return false
	}
	otherBoot := p.GetBootId() != "" && p.GetBootId() != recent[len(recent)-1].GetBootId()
	return slices.ContainsFunc(recent, func(earlier *record.Process) bool {
		return same(earlier, p) || otherBoot && earlier.GetBootId() == p.GetBootId()
	})
}

// remember makes a process the latest to have spoken.
func remember(rec *record.Node, p *record.Process) {
	others := slices.DeleteFunc(slices.Clone(rec.GetRecentProcesses()), func(q *record.Process) bool { return same(p, q) })
	recent := slices.Concat(others, []*record.Process{p})
	rec.RecentProcesses = recent[max(len(recent)-remembered, 0):]
}
