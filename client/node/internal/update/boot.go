package update

import (
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// maxBoots is how often a machine may boot after the switch before that counts as a boot loop. Three tries that each
// need a repair take six.
const maxBoots = 8

// side is one of a plan's two sets of files. The names are part of the journal's format.
type side = string

const (
	oldSide side = "old"
	newSide side = "new"
)

// bootFacts are what the first look at a boot finds, during an attempt that has switched.
type bootFacts struct {
	// changesOS says whether the plan does, and changesSystem whether it changes the OS or the kernel's arguments.
	changesOS, changesSystem bool
	// newOS says whether the plan's OS runs. The next two say whether its whole system does, or the one from before it.
	newOS, newSystem, oldSystem bool
	// inPlace has the sides whose files are all on the disk.
	inPlace map[side]bool
}

// bootVerdict is what a boot means for the attempt.
type bootVerdict int

const (
	// expected is a boot that the attempt's step deals with.
	expected bootVerdict = iota
	// bootLoop fails the attempt, which has booted too often.
	bootLoop
	// wrongSystem fails the attempt, whose system has been lost too often.
	wrongSystem
	// checkAgain is a boot that has yet to be checked as the last one was.
	checkAgain
	// switchAgain follows a trial that was cut short before it was kept.
	switchAgain
)

// bootDecision is what to do about a boot.
type bootDecision struct {
	verdict bootVerdict
	// side has the files that go with the system that booted, and repair means that they must be put in place.
	side   side
	repair bool
	// again means to reboot after the repair, since systemd and the kernel have read some of the other files.
	again bool
	// stay means to make the next boot what this one is.
	stay bool
	// untouched means that nothing new has been read, as in the boot in which the switch began.
	untouched bool
}

func judgeBoot(a journal.Attempt, f bootFacts) bootVerdict {
	checking := a.Step == act || a.Step == restartDaemon || a.Step == verify || a.Step == undrainToCheck || a.Step == confirm
	switch {
	case a.Outcome != phase.None:
		return expected
	case a.Seen >= maxBoots:
		return bootLoop
	case !checking:
		return expected
	case f.newSystem:
		return checkAgain
	case a.Reboots >= maxReboots:
		return wrongSystem
	}
	return switchAgain
}

// decideBoot makes the files match the system that booted.
func decideBoot(a journal.Attempt, f bootFacts) bootDecision {
	d := bootDecision{verdict: judgeBoot(a, f), side: newSide}
	switch d.verdict {
	case bootLoop, wrongSystem:
		a.Step, a.Outcome = restore, phase.RolledBack
	case switchAgain:
		a.Step = switchOver
	}
	if f.changesOS && !f.newOS || !f.changesOS && (!f.newSystem || a.Outcome != phase.None) {
		d.side = oldSide
	}
	// Where the files were written before this boot and no other system came between, what differs is drift.
	written := a.Step != switchOver && a.Step != restore && (!f.changesSystem || !f.changesOS && d.side == newSide && a.Written)
	d.repair = !f.inPlace[d.side] && !written
	switch {
	case !d.repair, a.Cost < pb.Cost_COST_REBOOT:
	case !f.changesOS && d.side == newSide && a.Step == switchOver: // The switch was cut short, and has its own reboot.
	case !f.changesOS && a.Unrestored: // The rollback reboots again once it has put the rest back.
	case a.Repaired == d.side, a.Seen > 2*maxBoots: // What keeps undoing a repair must not make a boot loop.
	default:
		d.again = true
	}
	d.stay = f.changesSystem && (d.again || !f.newSystem)
	d.untouched = d.side == oldSide && f.inPlace[oldSide] && f.oldSystem
	return d
}
