package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// ListEvents implements pb.AdminServiceServer.
func (s *Service) ListEvents(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	if err := s.state.Sync(ctx); err != nil {
		return nil, err
	}
	reader, err := s.newEventReader(ctx, req.GetNode(), req.GetPool(), req.GetStartTime())
	if err != nil {
		return nil, err
	}
	events, err := reader.all(ctx)
	return &pb.ListEventsResponse{Events: events}, err
}

// WatchEvents implements pb.AdminServiceServer.
func (s *Service) WatchEvents(req *pb.WatchEventsRequest, stream pb.AdminService_WatchEventsServer) error {
	ctx := stream.Context()
	reader, err := s.newEventReader(ctx, req.GetNode(), req.GetPool(), req.GetStartTime())
	if err != nil {
		return err
	}
	return s.follow(ctx, func(bool) (err error) {
		resp, first := &pb.WatchEventsResponse{}, reader.seen == nil
		switch {
		case !first:
			resp.Events, err = reader.fresh(ctx)
		case req.GetOnlyNew():
			reader.seen = reader.snapshot()
		default:
			resp.Events, err = reader.all(ctx)
		}
		if err != nil || !first && len(resp.GetEvents()) == 0 {
			return err
		}
		return stream.Send(resp)
	})
}

// eventReader reads events out of attempts. It needs no buffer to miss none, since all that it skips is on record.
type eventReader struct {
	state      *state.State
	audience   view.Audience
	scope      access.Scope
	node, pool string
	start      time.Time
	// seen holds each node's record as of the last read.
	seen map[string]*record.Node
}

func (s *Service) newEventReader(ctx context.Context, node, pool string, start *timestamppb.Timestamp) (*eventReader, error) {
	scope := access.ScopeOf(ctx)
	if err := scope.CheckPool(pool); pool != "" && err != nil {
		return nil, err
	}
	return &eventReader{state: s.state, audience: audience(ctx), scope: scope, node: node, pool: pool, start: start.AsTime()}, nil
}

type sequenced struct {
	sequence int64
	event    *pb.Event
	attempt  *record.Attempt
}

func (r *eventReader) snapshot() map[string]*record.Node {
	nodes := map[string]*record.Node{}
	r.state.Peek(func(f *fleet.Fleet) {
		for name, n := range f.Nodes {
			if r.node == "" || r.node == name {
				nodes[name] = n.Node
			}
		}
	})
	return nodes
}

// all returns every event as of the mirror's revision.
func (r *eventReader) all(ctx context.Context) ([]*pb.Event, error) {
	r.seen = r.snapshot()
	archive, err := r.state.Archive(ctx, r.node)
	if err != nil {
		return nil, err
	}
	var events []sequenced
	for _, old := range archive {
		// The archive is read after the mirror, so it may have gained what the mirror still shows as the latest.
		if n := r.seen[old.Node]; n == nil || old.Number < n.GetNextArchive() {
			events = r.collect(events, old.Node, old.Attempt, 0)
		}
	}
	for name, n := range r.seen {
		events = r.collect(events, name, n.GetAttempt(), 0)
	}
	return r.withLogs(ctx, events)
}

// fresh returns the events since the last read.
func (r *eventReader) fresh(ctx context.Context) (_ []*pb.Event, err error) {
	before := r.seen
	r.seen = r.snapshot()
	var events []sequenced
	for name, was := range before {
		if r.seen[name] == nil {
			if events, err = r.since(ctx, events, name, was, nil); err != nil {
				return nil, err
			}
		}
	}
	for name, is := range r.seen {
		if was := before[name]; was != is {
			if events, err = r.since(ctx, events, name, was, is); err != nil {
				return nil, err
			}
		}
	}
	return r.withLogs(ctx, events)
}

// since adds the events between two records of a node. The first is nil for a new node, and the second for a deleted one.
func (r *eventReader) since(ctx context.Context, events []sequenced, name string, was, is *record.Node) ([]sequenced, error) {
	unseen := func(a *record.Attempt) {
		skip := 0
		if a.GetId() == was.GetAttempt().GetId() {
			skip = len(was.GetAttempt().GetEvents())
		}
		events = r.collect(events, name, a, skip)
	}
	from := was.GetNextArchive()
	if was == nil {
		from = state.FirstArchive(is)
	} else if phase.Ends(fleet.LastEvent(was.GetAttempt()).GetPhase()) && was.GetAttempt().GetId() != is.GetAttempt().GetId() &&
		is.GetNextArchive() == from+1 {
		from++ // The one attempt that was filed away was seen to its end.
	}
	if is == nil || is.GetNextArchive() > from {
		archive, err := r.state.Archive(ctx, name)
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

func (r *eventReader) collect(events []sequenced, node string, a *record.Attempt, skip int) []sequenced {
	if r.pool != "" && a.GetPool() != r.pool || !r.scope.Has(a.GetPool()) {
		return events
	}
	for _, e := range a.GetEvents()[min(skip, len(a.GetEvents())):] {
		if e.GetTime().AsTime().Before(r.start) {
			continue
		}
		event := &pb.Event{
			Node: node, Phase: e.GetPhase(), Config: a.GetTarget().GetName(), Time: e.GetTime(), Message: r.audience.Message(e),
			Pool: a.GetPool(), Attempt: a.GetId(), Reason: e.GetReason(), Patch: a.GetPatch(), Revision: a.GetRevision(),
		}
		if a.GetPackages() != nil && (e.GetPhase() == phase.Done || e.GetPhase() == phase.Failed) {
			r.addPackages(event, a.GetPackages())
		}
		events = append(events, sequenced{e.GetSequence(), event, a})
	}
	return events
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

func inOrder(events []sequenced) []*pb.Event {
	slices.SortFunc(events, func(a, b sequenced) int {
		return cmp.Or(cmp.Compare(a.sequence, b.sequence), cmp.Compare(a.event.GetNode(), b.event.GetNode()))
	})
	out := make([]*pb.Event, len(events))
	for i, e := range events {
		out[i] = e.event
	}
	return out
}
