package watch

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestAReopenedWatchRepeatsAndMissesNoEventHoweverManyCameBefore(t *testing.T) {
	const missed = 500
	for _, before := range []int{0, 10, batches * batchSize, batches*batchSize + 1, 5*batchSize + 7} {
		var events []*pb.Event
		for i := range before + missed {
			lag := time.Duration(i%2) * time.Second // Every other event comes from a server whose clock is behind.
			at := time.Unix(1000, 0).Add(time.Duration(i)*time.Millisecond - lag)
			events = append(events, &pb.Event{Node: strconv.Itoa(i), Time: timestamppb.New(at)})
		}
		var seen Events
		if got := seen.Unseen(slices.Clone(events[:before])); len(got) != before {
			t.Errorf("%d of %d new events are unseen", len(got), before)
		}
		if got := seen.Unseen(From(seen.Resume(nil), slices.Clone(events))); !slices.Equal(got, events[before:]) {
			t.Errorf("after %d events, a reopened watch has %d new ones, want %d", before, len(got), missed)
		}
		if len(seen.batches) > batches {
			t.Errorf("%d batches are remembered", len(seen.batches))
		}
	}
}
