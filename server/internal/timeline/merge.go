package timeline

import (
	"context"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// direction is the way in which events are read. An event's rank is its sequence times the direction, so ranks rise either way.
type direction int64

const (
	forward  direction = 1
	backward direction = -1
)

// merge puts the events of many attempts in order. It reads an attempt only when one of its events could be the next.
type merge struct {
	reader    archiveReader
	selected  Selection
	lowest    int64
	direction direction
	// attempts has each node's next attempt to read, and events what has been read and not yet handed out.
	attempts queue[unread]
	events   queue[Event]
}

// unread is an attempt that has yet to be read.
type unread struct {
	history *history
	index   int
	// rank is the lowest that any of its selected events can have.
	rank int64
}

func (a unread) before(b unread) bool {
	return a.rank < b.rank || a.rank == b.rank && a.index < b.index
}

func newMerge(st *state.State, selected Selection, d direction) *merge {
	m := &merge{reader: archiveReader{state: st}, selected: selected, lowest: selected.lowest(), direction: d}
	m.attempts.before = unread.before
	m.events.before = func(a, b Event) bool { return a.Position().Compare(b.Position())*int(d) < 0 }
	return m
}

// queueNext queues the attempt of the same node that comes after one, if there is any.
func (m *merge) queueNext(after unread) {
	var next unread
	for i := range len(after.history.earlier) + 1 {
		s := after.history.span(i)
		if s.last < m.lowest || s.first > m.selected.Through || m.selected.OnlyWithLog && !s.hasLog {
			continue
		}
		candidate := unread{after.history, i, s.earliestFrom(m.lowest)}
		if m.direction == backward {
			candidate.rank = -s.last
		}
		if after.before(candidate) && (next.history == nil || candidate.before(next)) && m.selected.Pool(s.pool.Value()) {
			next = candidate
		}
	}
	if next.history != nil {
		m.attempts.push(next)
	}
}

// readAhead reads attempts until none that is left could have an event before the first that is queued.
func (m *merge) readAhead(ctx context.Context) error {
	for !m.attempts.empty() {
		if !m.events.empty() && m.events.first().Event.GetSequence()*int64(m.direction) < m.attempts.first().rank {
			return nil
		}
		if err := m.readSome(ctx); err != nil {
			return err
		}
	}
	return nil
}

// readSome reads as many of the next attempts as fit in one request to the store.
func (m *merge) readSome(ctx context.Context) error {
	var ranges []state.ArchiveRange
	for i := 0; i < store.MaxOps && !m.attempts.empty(); i++ {
		next := m.attempts.pop()
		m.queueNext(next)
		if h := next.history; next.index == len(h.earlier) {
			m.queueEvents(h.node, h.current)
		} else {
			number := h.earlier[next.index].number
			ranges = append(ranges, state.ArchiveRange{Node: h.node, From: number, To: number + 1})
		}
	}
	if len(ranges) == 0 {
		return nil
	}
	found, err := m.reader.read(ctx, ranges)
	for _, attempts := range found {
		for _, old := range attempts { // There is none if the store has dropped it since the snapshot.
			m.queueEvents(old.Node, old.Attempt)
		}
	}
	return err
}

func (m *merge) queueEvents(node string, a *record.Attempt) {
	for _, recorded := range a.GetEvents() {
		e := Event{node, a, recorded}
		inWindow := e.Position().Compare(m.selected.After) > 0 && recorded.GetSequence() <= m.selected.Through
		if inWindow && !recorded.GetTime().AsTime().Before(m.selected.Start) {
			m.events.push(e)
		}
	}
}
