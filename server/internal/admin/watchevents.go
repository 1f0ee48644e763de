package admin

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/timeline"
)

// WatchEvents implements pb.AdminServiceServer.
func (s *Service) WatchEvents(req *pb.WatchEventsRequest, stream pb.AdminService_WatchEventsServer) error {
	ctx := stream.Context()
	reader, err := s.newEventReader(ctx, req.GetNode(), req.GetPool(), req.GetStartTime())
	if err != nil {
		return err
	}
	limit, err := limitOf(req.GetPageSize(), "")
	if err != nil {
		return err
	}
	w := &eventWatcher{eventReader: reader}
	return s.follow(ctx, func(bool) (err error) {
		switch {
		case w.seen != nil:
			events, err := w.fresh(ctx)
			if err != nil || len(events) == 0 {
				return err
			}
			return stream.Send(&pb.WatchEventsResponse{Events: events})
		case req.GetOnlyNew():
			w.seen = w.records()
			return stream.Send(&pb.WatchEventsResponse{})
		default:
			w.seen, err = s.sendEventsSoFar(stream, reader, limit)
			return err
		}
	})
}

// sendEventsSoFar sends every event as of one revision of the mirror, and returns the nodes' records at that revision.
func (s *Service) sendEventsSoFar(stream pb.AdminService_WatchEventsServer, r *eventReader, limit limit) (map[string]*record.Node, error) {
	ctx := stream.Context()
	if err := s.awaitIndex(ctx, r.node); err != nil {
		return nil, err
	}
	var snapshot *timeline.Snapshot
	var cursor eventCursor
	for {
		events := page[*pb.Event]{limit: limit}
		err := events.build(ctx, r.turn, func() (err error) {
			if snapshot == nil {
				if snapshot, err = s.timeline.Snapshot(ctx, r.node, time.Time{}); err != nil {
					return err
				}
				if cursor, err = r.begin(ctx, snapshot, 0); err != nil {
					return err
				}
			}
			return r.fill(ctx, &events, snapshot, &cursor)
		})
		if err != nil {
			return nil, err
		}
		if !events.more {
			return snapshot.Records, stream.Send(&pb.WatchEventsResponse{Events: events.items})
		}
		if err := stream.Send(&pb.WatchEventsResponse{Events: events.items, More: new(true)}); err != nil {
			return nil, err
		}
	}
}

// eventWatcher finds new events by comparing nodes' records. It needs no buffer to miss none, since all that it skips is on record.
type eventWatcher struct {
	*eventReader
	// seen holds each node's record as of the last read.
	seen map[string]*record.Node
}

func (w *eventWatcher) records() (records map[string]*record.Node) {
	w.state.Peek(func(f *fleet.Fleet) { records = timeline.Records(f, w.node) })
	return records
}

// fresh returns the events since the last read.
func (w *eventWatcher) fresh(ctx context.Context) (_ []*pb.Event, err error) {
	before := w.seen
	w.seen = w.records()
	var events []timeline.Event
	for name, was := range before {
		if w.seen[name] == nil {
			if events, err = w.since(ctx, events, name, was, nil); err != nil {
				return nil, err
			}
		}
	}
	for name, is := range w.seen {
		if was := before[name]; was != is {
			if events, err = w.since(ctx, events, name, was, is); err != nil {
				return nil, err
			}
		}
	}
	return w.describeAll(ctx, events)
}

// since adds the events between two records of a node. The first is nil for a new node, and the second for a deleted one.
func (w *eventWatcher) since(ctx context.Context, events []timeline.Event, name string, was, is *record.Node) ([]timeline.Event, error) {
	unseen := func(a *record.Attempt) {
		skip := 0
		if a.GetId() == was.GetAttempt().GetId() {
			skip = min(len(was.GetAttempt().GetEvents()), len(a.GetEvents()))
		}
		for _, e := range a.GetEvents()[skip:] {
			if w.selectsPool(a.GetPool()) && !e.GetTime().AsTime().Before(w.start) {
				events = append(events, timeline.Event{Node: name, Attempt: a, Event: e})
			}
		}
	}
	from := was.GetNextArchive()
	if was == nil {
		from = state.FirstArchive(is)
	} else if phase.Ends(fleet.LastEvent(was.GetAttempt()).GetPhase()) && was.GetAttempt().GetId() != is.GetAttempt().GetId() &&
		is.GetNextArchive() == from+1 {
		from++ // The one attempt that was filed away was seen to its end.
	}
	if is == nil || is.GetNextArchive() > from {
		archive, err := w.state.Archive(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, old := range archive {
			if old.Number >= from && (is == nil || old.Number < is.GetNextArchive()) {
				unseen(old.Attempt)
			}
		}
	}
	unseen(is.GetAttempt())
	return events, nil
}

// describeAll returns events in order, as the API shows them.
func (w *eventWatcher) describeAll(ctx context.Context, events []timeline.Event) ([]*pb.Event, error) {
	slices.SortFunc(events, func(a, b timeline.Event) int { return a.Position().Compare(b.Position()) })
	logsFrom, err := w.firstWithLog(ctx, func(yield func(timeline.Event, error) bool) {
		for _, e := range slices.Backward(events) {
			if !yield(e, nil) {
				return
			}
		}
	})
	if err != nil {
		return nil, err
	}
	described := make([]*pb.Event, len(events))
	for i, e := range events {
		if described[i], err = w.describe(ctx, e, logsFrom); err != nil {
			return nil, err
		}
	}
	return described, nil
}
