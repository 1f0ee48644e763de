// Package timeline reads the events of all nodes in the order in which they happened, without holding them all in memory.
//
// The store keeps events by node and attempt. An Index knows which stretch of time each attempt covers, so a reader fetches
// only the attempts around its position. The index is only a cache: a position means the same on every server. The package
// writes nothing, and does not decide who may see what.
package timeline

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	// nodesPerRead is how many nodes' earlier attempts are read from the store in one request.
	nodesPerRead = 8
	// leastNodes are read by every call however late it is, so that a caller who keeps trying gets there.
	leastNodes = 64
)

// ErrNotReady means that the index has more to read than it was given time for. The next call goes on from there.
var ErrNotReady = errors.New("the index of events is not ready yet")

// Index is one server's summary of the earlier attempts. It is empty until the first snapshot.
type Index struct {
	state *state.State

	// lock guards the rest. It is held across reads from the store, so a caller must be able to give up waiting for it.
	lock *semaphore.Weighted
	// resets is the mirror's count when the archives were read.
	resets   int64
	archives map[string]archive
}

// archive sums up the earlier attempts under one node's name. Snapshots share its spans, which are never changed.
type archive struct {
	version version
	spans   []span
}

// version changes whenever an attempt is filed away under a name.
type version struct {
	// end is the number of the node's next attempt to be filed away, or math.MaxInt64 if the node is deleted.
	end int64
	// departure is the number that state.Departures gives for the name, or 0.
	departure int64
}

// NewIndex returns an empty index.
func NewIndex(st *state.State) *Index {
	return &Index{state: st, lock: semaphore.NewWeighted(1), archives: map[string]archive{}}
}

// Snapshot returns the events as of the mirror's revision: those of one node, or of all if the name is empty. The first
// snapshot of a large fleet takes many seconds, so after a time that is not zero it stops with ErrNotReady.
func (x *Index) Snapshot(ctx context.Context, node string, stop time.Time) (*Snapshot, error) {
	if node != "" {
		x = NewIndex(x.state) // One node's attempts are quickly read, and need not wait for those of a whole fleet.
	}
	if err := x.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer x.lock.Release(1)

	var records map[string]*record.Node
	x.state.Peek(func(f *fleet.Fleet) {
		records = Records(f, node)
		if resets := x.state.Resets(); resets != x.resets {
			x.resets = resets
			clear(x.archives)
		}
	})
	departures, err := x.state.Departures(ctx, node)
	if err != nil {
		return nil, err
	}
	if err := x.refresh(ctx, versionsOf(records, departures), stop); err != nil {
		return nil, err
	}
	snapshot := &Snapshot{state: x.state, Records: records, histories: make([]history, 0, len(x.archives))}
	for name, a := range x.archives {
		current := records[name].GetAttempt()
		snapshot.histories = append(snapshot.histories, history{name, a.spans, current, spanOf(0, current)})
	}
	return snapshot, nil
}

// Records returns the record of one node, or of all if the name is empty.
func Records(f *fleet.Fleet, node string) map[string]*record.Node {
	if node != "" {
		if n := f.Nodes[node]; n != nil {
			return map[string]*record.Node{node: n.Node}
		}
		return map[string]*record.Node{}
	}
	records := make(map[string]*record.Node, len(f.Nodes))
	for name, n := range f.Nodes {
		records[name] = n.Node
	}
	return records
}

func versionsOf(records map[string]*record.Node, departures map[string]int64) map[string]version {
	versions := make(map[string]version, len(records))
	for name, departure := range departures {
		versions[name] = version{end: math.MaxInt64, departure: departure}
	}
	for name, n := range records {
		versions[name] = version{end: n.GetNextArchive(), departure: departures[name]}
	}
	return versions
}

// refresh brings the archives to these versions. If it is cut short, the next call goes on from where it was.
func (x *Index) refresh(ctx context.Context, versions map[string]version, stop time.Time) error {
	maps.DeleteFunc(x.archives, func(name string, _ archive) bool {
		_, kept := versions[name]
		return !kept
	})
	var missing []state.ArchiveRange
	for name, now := range versions {
		// The store is read after the mirror, so it may have filed away what the mirror still shows as the latest attempt.
		// That is why a range ends where the mirror says.
		switch old, known := x.archives[name]; {
		case known && old.version == now:
		case known && now.continues(old.version):
			missing = append(missing, state.ArchiveRange{Node: name, From: old.version.end, To: now.end})
		default:
			delete(x.archives, name)
			missing = append(missing, state.ArchiveRange{Node: name, To: now.end})
		}
	}
	reader := archiveReader{state: x.state}
	nodesRead := 0
	for some := range slices.Chunk(missing, nodesPerRead) {
		if nodesRead >= leastNodes && !stop.IsZero() && time.Now().After(stop) {
			return ErrNotReady
		}
		nodesRead += len(some)
		found, err := reader.read(ctx, some)
		if err != nil {
			return err
		}
		for i, r := range some {
			x.archives[r.Node] = archive{versions[r.Node], extend(x.archives[r.Node].spans, r, found[i])}
		}
	}
	return nil
}

// continues says whether the same node has only filed a few more attempts away.
func (v version) continues(old version) bool {
	return v.departure == old.departure && v.end > old.end && v.end-old.end <= state.KeptAttempts
}

// extend returns spans with those of the attempts that a range has added, and without those that they have pushed out.
func extend(spans []span, r state.ArchiveRange, added []state.Archived) []span {
	kept := slices.DeleteFunc(slices.Clone(spans), func(s span) bool {
		return s.number >= r.From-state.KeptAttempts && s.number < r.To-state.KeptAttempts
	})
	extended := append(make([]span, 0, len(kept)+len(added)), kept...)
	for _, old := range added {
		extended = append(extended, spanOf(old.Number, old.Attempt))
	}
	return extended
}
