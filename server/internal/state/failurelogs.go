package state

import (
	"context"
	"fmt"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// keptLogs is how many of a node's attempts keep the logs of their failed units. A later attempt takes the keys of the oldest.
const keptLogs = 3

func failureLogKey(node string, number int64, rollback bool) string {
	if rollback {
		return fmt.Sprintf("%s%s/%d/rollback", failureLogPrefix, node, number%keptLogs)
	}
	return fmt.Sprintf("%s%s/%d/update", failureLogPrefix, node, number%keptLogs)
}

// PutFailureLog keeps a log with the latest attempt in a node's draft, and writes the draft.
func (tx *Tx) PutFailureLog(rec *record.Node, log *pb.FailureLog) {
	if rec.GetAttempt().GetLogNumber() == 0 {
		rec.LoggedAttempts++
		rec.Attempt.LogNumber = rec.GetLoggedAttempts()
	}
	tx.put(failureLogKey(rec.GetName(), rec.GetAttempt().GetLogNumber(), log.GetRollback()), log)
	tx.PutNode(rec)
}

func (tx *Tx) deleteFailureLogs(node string) {
	for number := range int64(keptLogs) {
		tx.delete(failureLogKey(node, number, false))
		tx.delete(failureLogKey(node, number, true))
	}
}

// FailureLog reads the log of the unit that failed an attempt or its rollback, or returns nil if none is kept.
func (s *State) FailureLog(ctx context.Context, node string, a *record.Attempt, rollback bool) (*pb.FailureLog, error) {
	if a.GetLogNumber() == 0 {
		return nil, nil
	}
	item, err := s.store.Get(ctx, failureLogKey(node, a.GetLogNumber(), rollback))
	if err != nil {
		return nil, err
	}
	log, err := unmarshal[pb.FailureLog](s.Replica, item)
	if log.GetAttempt() != a.GetId() {
		return nil, err
	}
	return log, err
}
