package timeline

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

type rig struct {
	t          *testing.T
	state      *state.State
	stopMirror func()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r, dir := &rig{t: t}, t.TempDir()
	s, err := store.Open(t.Context(), store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format})
	r.must(err)
	t.Cleanup(s.Close)
	r.state = state.New(s)
	r.startMirror()
	_, err = r.state.TakeLease(t.Context(), "test")
	r.must(err)
	r.must(revise.New(r.state, s).Bootstrap(t.Context()))
	return r
}

func (r *rig) startMirror() {
	ctx, cancel := context.WithCancel(r.t.Context())
	var mirror sync.WaitGroup
	mirror.Go(func() { r.state.Mirror(ctx) })
	r.stopMirror = func() { cancel(); mirror.Wait() }
	r.t.Cleanup(r.stopMirror)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// edit changes a node's record, and first lets the node join if it has none.
func (r *rig) edit(name string, change func(*state.Tx, *record.Node)) {
	r.t.Helper()
	r.must(r.state.Update(r.t.Context(), func(f *fleet.Fleet, tx *state.Tx) error {
		rec := tx.NewNode(name, nil, []byte(name))
		if n := f.Nodes[name]; n != nil {
			rec = proto.CloneOf(n.Node)
		}
		change(tx, rec)
		tx.PutNode(rec)
		return nil
	}))
}

func begin(tx *state.Tx, rec *record.Node, pool string) {
	if rec.GetAttempt() != nil {
		tx.Archive(rec, rec.GetAttempt())
	}
	rec.Attempt = &record.Attempt{Pool: pool}
	tx.Record(rec.GetAttempt(), phase.Fetched, "")
}

func (r *rig) delete(name string) {
	r.must(r.state.Update(r.t.Context(), func(f *fleet.Fleet, tx *state.Tx) error {
		if n := f.Nodes[name]; n != nil {
			tx.DeleteNode(n, "test")
		}
		return nil
	}))
}

// changeAtRandom does one of the things that happen to a node's attempts.
func (r *rig) changeAtRandom(dice *rand.Rand) {
	// The first nodes are the busiest, so that their oldest attempts are dropped.
	name, pool := fmt.Sprint("n", dice.IntN(1+dice.IntN(12))), []string{"a", "b"}[dice.IntN(2)]
	roll := dice.IntN(100)
	if roll == 0 && name != "n0" {
		r.delete(name)
		return
	}
	r.edit(name, func(tx *state.Tx, rec *record.Node) {
		switch {
		case roll == 1 && name != "n0": // A node that is readmitted after a restore numbers its attempts afresh.
			rec.NextArchive = tx.Now.UnixMicro()
		case roll < 5: // An attempt that the server did not know of is filed away before the current one, which is older.
			stray := &record.Attempt{Pool: pool}
			tx.Record(stray, phase.Failed, "")
			tx.Archive(rec, stray)
		case roll < 40 || rec.GetAttempt() == nil:
			begin(tx, rec, pool)
		default:
			tx.Record(rec.GetAttempt(), phase.Staged, "")
		}
	})
}

// everything reads all attempts at once, and sorts their events.
func (r *rig) everything() (events []Event) {
	archive, err := r.state.Archive(r.t.Context(), "")
	r.must(err)
	r.state.Peek(func(f *fleet.Fleet) {
		for name, n := range f.Nodes {
			archive = append(archive, state.Archived{Node: name, Attempt: n.GetAttempt()})
		}
	})
	for _, a := range archive {
		for _, e := range a.GetEvents() {
			events = append(events, Event{a.Node, a.Attempt, e})
		}
	}
	slices.SortFunc(events, func(a, b Event) int { return a.Position().Compare(b.Position()) })
	return events
}

func (r *rig) snapshot(x *Index, node string) *Snapshot {
	r.t.Helper()
	snapshot, err := x.Snapshot(r.t.Context(), node, time.Time{})
	r.must(err)
	return snapshot
}

func (r *rig) expect(what string, got iter.Seq2[Event, error], want []Event) {
	r.t.Helper()
	var gotten, wanted []Position
	for e, err := range got {
		r.must(err)
		gotten = append(gotten, e.Position())
	}
	for _, e := range want {
		wanted = append(wanted, e.Position())
	}
	if diff := cmp.Diff(wanted, gotten); diff != "" {
		r.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func all(s *Snapshot) Selection {
	return Selection{Pool: func(string) bool { return true }, Through: s.End()}
}

func TestAnIndexThatIsKeptAgreesWithSortingEverything(t *testing.T) {
	r, dice := newRig(t), rand.New(rand.NewPCG(1, 2))
	ctx, index := t.Context(), NewIndex(r.state)
	for round := range 30 {
		for range 1 + dice.IntN(60) {
			r.changeAtRandom(dice)
		}
		events, snapshot := r.everything(), r.snapshot(index, "")
		r.expect(fmt.Sprint("round ", round), snapshot.Forward(ctx, all(snapshot)), events)
		if afresh := r.snapshot(NewIndex(r.state), ""); spansIn(snapshot) != spansIn(afresh) {
			t.Fatalf("round %d: the index has %d attempts, and a new one %d", round, spansIn(snapshot), spansIn(afresh))
		}
		for range 10 {
			pick := func() Event { return events[dice.IntN(len(events))] }
			node, pool := []string{"", pick().Node}[dice.IntN(2)], []string{"", "a"}[dice.IntN(2)]
			selected := Selection{
				Pool:  func(name string) bool { return pool == "" || name == pool },
				Start: []time.Time{{}, pick().Event.GetTime().AsTime()}[dice.IntN(2)],
				After: []Position{{}, pick().Position()}[dice.IntN(2)], Through: max(pick().Position().Sequence, pick().Position().Sequence),
			}
			want := slices.DeleteFunc(slices.Clone(events), func(e Event) bool {
				return node != "" && e.Node != node || !selected.Pool(e.Attempt.GetPool()) || e.Event.GetTime().AsTime().Before(selected.Start) ||
					e.Position().Compare(selected.After) <= 0 || e.Event.GetSequence() > selected.Through
			})
			r.expect("forward", r.snapshot(index, node).Forward(ctx, selected), want)
			slices.Reverse(want)
			r.expect("backward", r.snapshot(index, node).Backward(ctx, selected), want)
		}
	}
	if kept := len(index.archives["n0"].spans); kept != state.KeptAttempts {
		t.Errorf("the busiest node has %d earlier attempts, so none was dropped", kept)
	}
}

func spansIn(s *Snapshot) (count int) {
	for _, h := range s.histories {
		count += len(h.earlier)
	}
	return count
}

func TestANodeThatCameAndWentBetweenTwoSnapshotsIsFound(t *testing.T) {
	r := newRig(t)
	index := NewIndex(r.state)
	for life := range 2 {
		r.snapshot(index, "")
		r.edit("brief", func(tx *state.Tx, rec *record.Node) { begin(tx, rec, "a") })
		r.delete("brief")
		if len(r.everything()) != life+1 {
			t.Fatal("the deleted node's event is not kept")
		}
		snapshot := r.snapshot(index, "")
		r.expect("events", snapshot.Forward(t.Context(), all(snapshot)), r.everything())
	}
}

func TestASnapshotGainsNoEventsAndRepeatsNoneThatAreFiledAwayLater(t *testing.T) {
	r := newRig(t)
	r.edit("n", func(tx *state.Tx, rec *record.Node) { begin(tx, rec, "a") })
	before, snapshot := r.everything(), r.snapshot(NewIndex(r.state), "")
	r.edit("n", func(tx *state.Tx, rec *record.Node) {
		tx.Record(rec.GetAttempt(), phase.Done, "")
		begin(tx, rec, "a")
	})
	r.expect("events", snapshot.Forward(t.Context(), all(r.snapshot(NewIndex(r.state), ""))), before)
}

func TestTheIndexStartsAfreshWhenTheStoreMayHaveGoneBack(t *testing.T) {
	r := newRig(t)
	index := NewIndex(r.state)
	for range 2 {
		r.edit("n", func(tx *state.Tx, rec *record.Node) { begin(tx, rec, "a") })
	}
	r.snapshot(index, "")
	r.edit("n", func(tx *state.Tx, rec *record.Node) { // Another attempt gets a number that the index knows.
		other := &record.Attempt{}
		tx.Record(other, phase.Failed, "")
		rec.NextArchive--
		tx.Archive(rec, other)
	})
	r.stopMirror()
	changed := r.state.Changed()
	r.startMirror()
	<-changed
	snapshot := r.snapshot(index, "")
	r.expect("events", snapshot.Forward(t.Context(), all(snapshot)), r.everything())
}
