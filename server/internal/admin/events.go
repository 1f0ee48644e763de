package admin

import (
	"context"
	"errors"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/timeline"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// maxLatest bounds the events that one call counts to find where a list starts.
const maxLatest = 100_000

// indexTime is how long one page may wait for the index of events. A busy server would otherwise miss its caller's deadline.
const indexTime = 5 * time.Second

// eventCursor says where a list of events stands. A page token holds it in JSON.
type eventCursor struct {
	// Begun says that the other fields are set. Pages before that were empty.
	Begun bool
	After timeline.Position
	// Through is the sequence at which the list ends, so that it does end while a rollout adds events.
	Through int64
	// LogsFrom is the first event that gets its unit's log, or nil if none does.
	LogsFrom *timeline.Position
}

// ListEvents implements pb.AdminServiceServer.
func (s *Service) ListEvents(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	r, err := s.newEventReader(ctx, req.GetNode(), req.GetPool(), req.GetStartTime())
	if err != nil {
		return nil, err
	}
	latest := int(req.GetLatest())
	if latest < 0 || latest > maxLatest {
		return nil, status.Errorf(codes.InvalidArgument, "latest is from 0 to %d", maxLatest)
	}
	tokens := newPageTokens[eventCursor](s.store, "events", r.node, r.pool, r.start.String(), strconv.Itoa(latest))
	cursor, err := tokens.open(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	limit, err := limitOf(req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	var stop time.Time
	if limit != wholeList {
		stop = time.Now().Add(s.indexTime)
	} else if err := s.awaitIndex(ctx, r.node); err != nil {
		return nil, err
	}
	if err := s.state.Sync(ctx); err != nil {
		return nil, err
	}
	resp := &pb.ListEventsResponse{}
	events := page[*pb.Event]{limit: limit}
	err = events.build(ctx, r.turn, func() error {
		snapshot, err := s.timeline.Snapshot(ctx, r.node, stop)
		if errors.Is(err, timeline.ErrNotReady) {
			events.more = true // The page is empty, and the next call goes on with the index.
			return nil
		} else if err != nil {
			return err
		}
		if !cursor.Begun {
			if cursor, err = r.begin(ctx, snapshot, latest); err != nil {
				return err
			}
			if cursor.After != (timeline.Position{}) {
				resp.OlderOmitted = new(true)
			}
		}
		return r.fill(ctx, &events, snapshot, &cursor)
	})
	if err != nil {
		return nil, err
	}
	if resp.Events = events.items; events.more {
		resp.NextPageToken, err = tokens.seal(cursor)
	}
	return resp, err
}

// awaitIndex builds the index of a fleet's events a piece at a time, so that callers with a deadline get their turns in between.
func (s *Service) awaitIndex(ctx context.Context, node string) error {
	for node == "" {
		if _, err := s.timeline.Snapshot(ctx, "", time.Now().Add(s.indexTime)); !errors.Is(err, timeline.ErrNotReady) {
			return err
		}
	}
	return nil
}

// eventReader reads the events that one call selects, as its caller may see them.
type eventReader struct {
	state      *state.State
	turn       *pageTurn
	audience   view.Audience
	scope      access.Scope
	node, pool string
	start      time.Time
}

func (s *Service) newEventReader(ctx context.Context, node, pool string, start *timestamppb.Timestamp) (*eventReader, error) {
	scope := access.ScopeOf(ctx)
	if err := scope.CheckPool(pool); pool != "" && err != nil {
		return nil, err
	}
	turn := s.eventTurn
	if node != "" {
		turn = newPageTurn() // The few events of one node need not wait for those of a whole fleet.
	}
	return &eventReader{state: s.state, turn: turn, audience: audience(ctx), scope: scope, node: node, pool: pool, start: start.AsTime()}, nil
}

func (r *eventReader) selectsPool(name string) bool {
	return (r.pool == "" || r.pool == name) && r.scope.Has(name)
}

func (r *eventReader) selection(cursor eventCursor) timeline.Selection {
	return timeline.Selection{Pool: r.selectsPool, Start: r.start, After: cursor.After, Through: cursor.Through}
}

// begin returns the cursor before a list's first page. If latest is not 0, the list has only so many of the latest events.
func (r *eventReader) begin(ctx context.Context, snapshot *timeline.Snapshot, latest int) (cursor eventCursor, err error) {
	cursor.Begun, cursor.Through = true, snapshot.End()
	if latest > 0 {
		for e, err := range snapshot.Backward(ctx, r.selection(cursor)) {
			if err != nil {
				return cursor, err
			}
			if latest == 0 {
				cursor.After = e.Position()
				break
			}
			latest--
		}
	}
	logged := r.selection(cursor)
	logged.OnlyWithLog = true
	cursor.LogsFrom, err = r.firstWithLog(ctx, snapshot.Backward(ctx, logged))
	return cursor, err
}

// fill adds the events after a cursor to a page, and moves the cursor past them.
func (r *eventReader) fill(ctx context.Context, events *page[*pb.Event], snapshot *timeline.Snapshot, cursor *eventCursor) error {
	for e, err := range snapshot.Forward(ctx, r.selection(*cursor)) {
		if err != nil {
			return err
		}
		event, err := r.describe(ctx, e, cursor.LogsFrom)
		if err != nil {
			return err
		}
		if !events.add(event) {
			break
		}
		cursor.After = e.Position()
	}
	return events.checkWhole("events", "name a node")
}

// describe returns an event as the API shows it. It has its unit's log unless it is before logsFrom, or that is nil.
func (r *eventReader) describe(ctx context.Context, e timeline.Event, logsFrom *timeline.Position) (*pb.Event, error) {
	a := e.Attempt
	event := &pb.Event{
		Node: e.Node, Phase: e.Event.GetPhase(), Time: e.Event.GetTime(), Message: r.audience.Message(e.Event), Reason: e.Event.GetReason(),
		Config: a.GetTarget().GetName(), Pool: a.GetPool(), Attempt: a.GetId(), Patch: a.GetPatch(), Revision: a.GetRevision(),
	}
	if a.GetPackages() != nil && (event.GetPhase() == phase.Done || event.GetPhase() == phase.Failed) {
		r.addPackages(event, a.GetPackages())
	}
	if logsFrom == nil || e.Position().Compare(*logsFrom) < 0 {
		return event, nil
	}
	log, err := r.unitLog(ctx, e)
	event.UnitLog = log.GetLog()
	return event, err
}

// fewPackages is how many an event has among those of a whole fleet, where every node would repeat a patch's list.
const fewPackages = 20

func (r *eventReader) addPackages(event *pb.Event, list *record.PackageList) {
	var entries []pkglist.Entry
	r.state.Peek(func(f *fleet.Fleet) { entries = f.Packages.Entries(list) })
	if r.node == "" && len(entries) > fewPackages {
		event.OmittedPackages = int32(len(entries) - fewPackages)
		entries = entries[:fewPackages]
	}
	event.Packages = pkglist.Changes(entries)
}
