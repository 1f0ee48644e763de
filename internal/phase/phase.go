// Package phase is the table of phases that server and node both keep to. It does no I/O.
package phase

import (
	"slices"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The phases, by their short names.
const (
	None       = pb.Phase_PHASE_UNSPECIFIED
	Fetched    = pb.Phase_PHASE_FETCHED
	Granted    = pb.Phase_PHASE_GRANTED
	Drained    = pb.Phase_PHASE_DRAINED
	Staged     = pb.Phase_PHASE_STAGED
	Rebooting  = pb.Phase_PHASE_REBOOTING
	Verified   = pb.Phase_PHASE_VERIFIED
	Done       = pb.Phase_PHASE_DONE
	Failed     = pb.Phase_PHASE_FAILED
	RolledBack = pb.Phase_PHASE_ROLLED_BACK
	Abandoned  = pb.Phase_PHASE_ABANDONED
)

var predecessors = map[pb.Phase][]pb.Phase{
	Fetched:    {None},
	Granted:    {Fetched},
	Drained:    {Granted},
	Staged:     {Granted, Drained},
	Rebooting:  {Staged},
	Verified:   {Staged, Rebooting},
	Done:       {Verified},
	Failed:     {Granted, Drained, Staged, Rebooting, Verified},
	RolledBack: {Failed},
	Abandoned:  {Fetched, Granted, Drained, Staged},
}

// Follows says whether next may come straight after last, in an attempt of the given cost.
func Follows(last, next pb.Phase, cost pb.Cost) bool {
	switch {
	case last == Fetched && cost == pb.Cost_COST_UNCHANGED:
		return next == Done || next == Abandoned
	case next == Drained && cost < pb.Cost_COST_DRAIN, next == Rebooting && cost < pb.Cost_COST_REBOOT:
		return false
	}
	return slices.Contains(predecessors[next], last)
}

// GivesWay says whether an acknowledgement ends a rollback that has not converged. The node stays out of service, and its
// next attempt takes over the slot.
func GivesWay(last pb.Phase, ack *pb.Acknowledgement) bool {
	return last == Failed && ack.GetPhase() == Abandoned && ack.GetStillDrained()
}

// Ends says whether a phase ends its attempt, and so frees the slot.
func Ends(p pb.Phase) bool { return p == Done || p == RolledBack || p == Abandoned }

// Name spells a phase as people read it: "RolledBack". No phase is "".
func Name(p pb.Phase) string {
	if p == None {
		return ""
	}
	var name string
	for word := range strings.SplitSeq(strings.TrimPrefix(p.String(), "PHASE_"), "_") {
		name += word[:1] + strings.ToLower(word[1:])
	}
	return name
}
