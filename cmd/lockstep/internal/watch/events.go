package watch

import (
	"context"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/paging"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// Events remembers so many batches of events, the last of which is still filling.
	batches   = 3
	batchSize = 20_000
)

// Events remembers the latest events, since a reopened watch repeats them. The zero value is ready for use.
type Events struct {
	batches []batch
	// forgot says that there were events before the oldest batch.
	forgot bool
}

type batch struct {
	seen     map[eventKey]bool
	earliest time.Time
}

type eventKey struct {
	node, attempt string
	phase         pb.Phase
	time          int64
}

// Watch is the SDK's watch, in pages. Each time that it is ranged over, it goes on from where it was and repeats no event.
func (s *Events) Watch(ctx context.Context, c *client.Client, req *pb.WatchEventsRequest) iter.Seq2[*pb.WatchEventsResponse, error] {
	return func(yield func(*pb.WatchEventsResponse, error) bool) {
		resumed := proto.CloneOf(req)
		resumed.PageSize, resumed.StartTime = paging.MaxSize, s.Resume(req.GetStartTime())
		for resp, err := range c.WatchEvents(ctx, resumed) {
			if err == nil {
				resp = &pb.WatchEventsResponse{Events: s.Unseen(From(resumed.GetStartTime(), resp.GetEvents()))}
			}
			if !yield(resp, err) {
				return
			}
		}
	}
}

// Resume returns the time from which to ask for events again, for a watch that began at start. Events do not come in the exact
// order of their times, so that time leaves the oldest batch as a margin: no event from then on has been forgotten.
func (s *Events) Resume(start *timestamppb.Timestamp) *timestamppb.Timestamp {
	if !s.forgot {
		return start
	}
	earliest := slices.MinFunc(s.batches[1:], func(a, b batch) int { return a.earliest.Compare(b.earliest) }).earliest
	return timestamppb.New(earliest)
}

// Unseen takes out the events that it has been given before.
func (s *Events) Unseen(events []*pb.Event) []*pb.Event {
	return slices.DeleteFunc(events, func(e *pb.Event) bool {
		at := e.GetTime().AsTime()
		key := eventKey{e.GetNode(), e.GetAttempt(), e.GetPhase(), at.UnixNano()}
		seen := slices.ContainsFunc(s.batches, func(b batch) bool { return b.seen[key] })
		if !seen {
			s.remember(key, at)
		}
		return seen
	})
}

func (s *Events) remember(key eventKey, at time.Time) {
	if len(s.batches) == 0 || len(s.batches[len(s.batches)-1].seen) == batchSize {
		s.batches = append(s.batches, batch{seen: map[eventKey]bool{}, earliest: at})
	}
	if len(s.batches) > batches {
		s.batches, s.forgot = slices.Delete(s.batches, 0, 1), true
	}
	latest := &s.batches[len(s.batches)-1]
	latest.seen[key] = true
	if at.Before(latest.earliest) {
		latest.earliest = at
	}
}

// From takes out the events before a time, which a server of the last release sends although it was asked not to.
func From(start *timestamppb.Timestamp, events []*pb.Event) []*pb.Event {
	return slices.DeleteFunc(events, func(e *pb.Event) bool { return e.GetTime().AsTime().Before(start.AsTime()) })
}
