package inspect

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/internal/inspection"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The updater only notes which unit failed, and goes on with its rollback. The log is read and sent from here.

// journaldLag is how much later than a failure journald may stamp the lines that led to it.
const journaldLag = 250 * time.Millisecond

// readFailureLogs journals the lines, since the machine's own journal may not outlast the reboot that brings the network back.
func (i *Inspector) readFailureLogs(ctx context.Context) {
	for ctx.Err() == nil {
		s, changed := i.journal.Read()
		if n := slices.IndexFunc(s.FailedUnits, journal.FailedUnit.Unread); n >= 0 {
			i.readFailureLog(ctx, s.FailedUnits[n])
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (i *Inspector) readFailureLog(ctx context.Context, failed journal.FailedUnit) {
	reading, cancel := context.WithTimeout(ctx, inspection.NodeTime)
	defer cancel()
	log, err := i.readLog(reading, logQuery{
		units: []string{failed.Unit}, lines: inspection.FailureLines, since: failed.Since, until: failed.Time.Add(journaldLag),
	})
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		log.Omitted = "the log cannot be read: " + i.secrets.In(err.Error())
	}
	data, _ := proto.Marshal(inspection.FailureLog(log)) // Its strings were made printable.
	i.journal.Note(func(s *journal.State) {
		s.FailedUnits = slices.Clone(s.FailedUnits)
		if n := slices.IndexFunc(s.FailedUnits, failed.Is); n >= 0 {
			s.FailedUnits[n].Log = data
		}
	})
}

func (i *Inspector) sendFailureLogs(ctx context.Context) {
	for ctx.Err() == nil {
		s, journalled := i.journal.Read()
		_, connected := i.link.Assignment()
		onRecord := !slices.ContainsFunc(s.Outbox, func(ack journal.Ack) bool { return ack.Phase == phase.Failed })
		for _, failed := range s.FailedUnits {
			if failed.Unread() || !onRecord {
				continue
			}
			log := &pb.FailureLog{Attempt: failed.Attempt, Rollback: failed.Rollback, Log: &pb.UnitLog{}}
			_ = proto.Unmarshal(failed.Log, log.GetLog()) // The daemon encoded it.
			if err := i.link.SendFailureLog(ctx, log); err == nil || link.Refused(err) {
				i.journal.Note(func(s *journal.State) { s.FailedUnits = slices.DeleteFunc(slices.Clone(s.FailedUnits), failed.Is) })
			}
		}
		select {
		case <-journalled:
		case <-connected:
		case <-ctx.Done():
		}
	}
}
