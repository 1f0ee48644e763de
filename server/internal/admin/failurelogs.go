package admin

import (
	"context"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// logsPerAnswer is how many of the latest events in one answer get their units' logs, which each take a read from the store.
const logsPerAnswer = 20

// withLogs puts events in order, and gives the latest their units' logs.
func (r *eventReader) withLogs(ctx context.Context, events []sequenced) ([]*pb.Event, error) {
	ordered, left := inOrder(events), logsPerAnswer
	for _, e := range slices.Backward(events) {
		rollback := phase.Ends(e.event.GetPhase())
		if r.audience != view.Editors || left == 0 {
			break
		}
		if e.attempt.GetLogNumber() == 0 || !rollback && e.event.GetPhase() != phase.Failed {
			continue
		}
		log, err := r.state.FailureLog(ctx, e.event.GetNode(), e.attempt, rollback)
		if err != nil {
			return nil, err
		}
		if e.event.UnitLog = log.GetLog(); log != nil {
			left--
		}
	}
	return ordered, nil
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
