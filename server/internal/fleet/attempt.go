package fleet

import (
	"regexp"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

var attemptID = regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`)

// IsAttemptID says whether an attempt can have an id.
func IsAttemptID(id string) bool { return attemptID.MatchString(id) }

// IsOpen says whether there is an attempt, and it has not ended.
func IsOpen(a *record.Attempt) bool { return a != nil && !phase.Ends(LastEvent(a).GetPhase()) }

// LastEvent returns an attempt's latest phase, or nil.
func LastEvent(a *record.Attempt) *record.Event {
	if events := a.GetEvents(); len(events) > 0 {
		return events[len(events)-1]
	}
	return nil
}

// mayYetKeep says whether an attempt has been granted, and has neither failed nor ended.
func mayYetKeep(a *record.Attempt) bool {
	last := LastEvent(a).GetPhase()
	return IsOpen(a) && last > phase.Fetched && last != phase.Failed
}

// TakenAway says whether an operator ended an attempt without the node's word.
func TakenAway(a *record.Attempt) bool {
	last := LastEvent(a)
	return last.GetPhase() == phase.Abandoned && last.GetReason() == pb.FailureReason_FAILURE_REASON_RELEASED
}
