package admin

import (
	"context"
	"iter"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/timeline"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// logsPerList is how many of the latest events in one list get their units' logs, which each take a read from the store.
const logsPerList = 20

// unitLog returns the log of the failed unit that an event tells of, or nil if none is kept or the caller may not read it.
func (r *eventReader) unitLog(ctx context.Context, e timeline.Event) (*pb.FailureLog, error) {
	rollback := phase.Ends(e.Event.GetPhase())
	if r.audience != view.Editors || !rollback && e.Event.GetPhase() != phase.Failed {
		return nil, nil
	}
	return r.state.FailureLog(ctx, e.Node, e.Attempt, rollback)
}

// firstWithLog returns the position from which the events of a list get their units' logs, or nil if none does. It is given
// the events latest first.
func (r *eventReader) firstWithLog(ctx context.Context, events iter.Seq2[timeline.Event, error]) (first *timeline.Position, _ error) {
	if r.audience != view.Editors {
		return nil, nil
	}
	left := logsPerList
	for e, err := range events {
		if err != nil {
			return nil, err
		}
		log, err := r.unitLog(ctx, e)
		if err != nil {
			return nil, err
		}
		if log != nil {
			first = new(e.Position())
			left--
		}
		if left == 0 {
			break
		}
	}
	return first, nil
}

// failureLogs returns the logs of the units that failed an attempt and its rollback, if the caller may read them.
func (s *Service) failureLogs(ctx context.Context, node string, a *record.Attempt) (logs []*pb.FailureLog, _ error) {
	if audience(ctx) != view.Editors || !access.ScopeOf(ctx).Has(a.GetPool()) {
		return nil, nil
	}
	for _, rollback := range []bool{false, true} {
		if log, err := s.state.FailureLog(ctx, node, a, rollback); err != nil {
			return nil, err
		} else if log != nil {
			logs = append(logs, log)
		}
	}
	return logs, nil
}
