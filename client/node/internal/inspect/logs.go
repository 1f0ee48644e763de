package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/internal/inspection"
	"github.com/lockstep-fleet/lockstep/internal/sensitive"
	"github.com/lockstep-fleet/lockstep/internal/service"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// maxRead bounds the text that is searched for secrets at once. It is more than an answer holds.
const maxRead = inspection.MaxBytes + 16<<10

func (i *Inspector) logs(ctx context.Context, assigned *pb.Assignment, req *pb.GetNodeLogsRequest) (*pb.UnitLog, error) {
	ctx, cancel := context.WithTimeout(ctx, inspection.NodeTime)
	defer cancel()
	q := logQuery{units: []string{service.Daemon, service.Early, service.Guard}, lines: min(max(int(req.GetLines()), 1), inspection.MaxLines)}
	if req.GetUnit() != "" {
		unit, err := inspection.Unit(req.GetUnit())
		if err != nil {
			return nil, err
		}
		q.units = []string{unit}
	}
	if req.GetSince() != nil {
		q.since = time.Now().Add(-req.GetSince().AsDuration())
	}
	// After a rollback the disk no longer has the values of the want, which the failed unit may have logged.
	if _, err := i.space.PeekSecrets(ctx, assigned.GetInputs()); err != nil && !link.Refused(err) {
		return nil, fmt.Errorf("its secrets cannot be kept out of the log just now, so try again: %w", err)
	}
	log, err := i.readLog(ctx, q)
	if err != nil && len(log.GetLines()) == 0 {
		return nil, err
	} else if err != nil {
		log.Omitted = "earlier lines are missing: " + i.secrets.In(err.Error())
	}
	return inspection.Log(log, q.lines), nil
}

// logQuery says which lines to read. A time that is zero is no limit.
type logQuery struct {
	units        []string
	lines        int
	since, until time.Time
}

// readLog returns lines that are blanked and not yet bounded. With an error it returns those that it has.
func (i *Inspector) readLog(ctx context.Context, q logQuery) (*pb.UnitLog, error) {
	log := &pb.UnitLog{Unit: q.units[0]}
	if i.machine.Logs == nil {
		return log, errors.New("the machine has no journal")
	}
	var entries []host.LogEntry
	var size int
	err := i.machine.Logs(ctx, q.units, func(e host.LogEntry) bool {
		switch known := !e.Time.IsZero(); {
		case known && !q.until.IsZero() && e.Time.After(q.until):
			return true
		case known && e.Time.Before(q.since):
			return false
		}
		entries, size = append(entries, e), size+len(e.Source)+len(e.Text)
		if size > maxRead {
			log.Omitted = inspection.TooLong
		}
		return len(entries) < q.lines && size <= maxRead
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("journalctl did not finish in %s", inspection.NodeTime)
	}
	var texts, sources []string
	for _, e := range slices.Backward(entries) {
		for _, text := range strings.Split(strings.TrimSuffix(e.Text, "\n"), "\n") {
			line := &pb.LogLine{}
			if !e.Time.IsZero() {
				line.Time = timestamppb.New(e.Time)
			}
			log.Lines, texts, sources = append(log.Lines, line), append(texts, text), append(sources, e.Source)
		}
	}
	blanked := i.secrets.Lines(slices.Concat(texts, sources))
	for n, line := range log.GetLines() {
		line.Text, line.Source = sensitive.MaskHashes(blanked[n]), blanked[len(texts)+n]
	}
	return log, err
}
