package timeline

import (
	"cmp"
	"context"
	"iter"
	"math"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// Position is an event's place in the order of all events. The zero value is before all of them.
type Position struct {
	Sequence int64
	Node     string
}

// Compare is negative if p is before other, and positive if it is after.
func (p Position) Compare(other Position) int {
	if p.Sequence != other.Sequence {
		return cmp.Compare(p.Sequence, other.Sequence)
	}
	return cmp.Compare(p.Node, other.Node)
}

// Event is one phase of one node's attempt.
type Event struct {
	Node    string
	Attempt *record.Attempt
	Event   *record.Event
}

// Position returns the event's place.
func (e Event) Position() Position { return Position{e.Event.GetSequence(), e.Node} }

// Selection says which events to read.
type Selection struct {
	// Pool says whether to read the attempts that were made in a pool.
	Pool func(name string) bool
	// Start is the earliest time, and After the position before the first event.
	Start time.Time
	After Position
	// Through is the highest sequence.
	Through int64
	// OnlyWithLog selects the attempts for which the log of a failed unit was stored.
	OnlyWithLog bool
}

// lowest returns the lowest sequence that a selected event can have. An event's sequence is never below its time in microseconds.
func (s Selection) lowest() int64 { return max(s.After.Sequence, s.Start.UnixMicro(), 1) }

// Snapshot is the events as of one revision of the mirror. It gains none later, and loses those that the store drops.
type Snapshot struct {
	// Records are the nodes' records at that revision.
	Records map[string]*record.Node

	state     *state.State
	histories []history
}

// history is all attempts under one node's name.
type history struct {
	node    string
	earlier []span
	// current is the attempt in the node's record, or nil.
	current     *record.Attempt
	currentSpan span
}

// span returns the span of an earlier attempt, or for the index after the last of those that of the current attempt.
func (h *history) span(index int) *span {
	if index == len(h.earlier) {
		return &h.currentSpan
	}
	return &h.earlier[index]
}

// End returns the highest sequence of any event.
func (s *Snapshot) End() (end int64) {
	for _, h := range s.histories {
		for i := range len(h.earlier) + 1 {
			end = max(end, h.span(i).last)
		}
	}
	return end
}

// Forward yields the selected events, oldest first.
func (s *Snapshot) Forward(ctx context.Context, selected Selection) iter.Seq2[Event, error] {
	return s.walk(ctx, selected, forward)
}

// Backward yields the selected events, latest first.
func (s *Snapshot) Backward(ctx context.Context, selected Selection) iter.Seq2[Event, error] {
	return s.walk(ctx, selected, backward)
}

func (s *Snapshot) walk(ctx context.Context, selected Selection, d direction) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		m := newMerge(s.state, selected, d)
		for i := range s.histories {
			m.queueNext(unread{history: &s.histories[i], rank: math.MinInt64})
		}
		for {
			if err := m.readAhead(ctx); err != nil {
				yield(Event{}, err)
				return
			}
			if m.events.empty() || !yield(m.events.pop(), nil) {
				return
			}
		}
	}
}
