package culprit_test

import (
	"slices"
	"strings"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const workerLabel = "node-role.kubernetes.io/worker"

// scenario starts with two workers that run the config "a".
type scenario struct {
	name string
	play func(*rig)
	// suspects has each revision's message and configs. Notes has a part of each note.
	suspects, undo string
	notes          []string
	// leaves means that changes of others outlast the undo, so that n1 does not get just what it ran.
	leaves bool
}

var scenarios = []scenario{
	{name: "a later revision for another pool", suspects: "bad: a", undo: "a", play: func(r *rig) {
		r.apply("bad", config("a", "bad"), config("m", "1", "pools: [master]"))
		r.fail("n1")
		r.apply("other", config("m", "2", "pools: [master]"))
	}},
	{name: "a harmless revision after the failure", suspects: "bad: b", undo: "b", notes: []string{"was there before", "takes away b,"}, leaves: true, play: func(r *rig) {
		r.apply("bad", config("b", "bad"))
		r.fail("n1")
		r.apply("harmless", config("c", "1"))
		r.fail("n2")
	}},
	{name: "two revisions before any node tried", suspects: "one: b; two: c", undo: "b c", notes: []string{"which of these", "away b, c,"}, play: func(r *rig) {
		r.apply("one", config("b", "1"))
		r.apply("two", config("c", "1"))
		r.fail("n1")
	}},
	{name: "an earlier failure of another kind", suspects: "one: b; two: c", undo: "b c", notes: []string{"which of these", "away b, c,"}, play: func(r *rig) {
		r.apply("one", config("b", "1"))
		r.failIn("n1", pb.FailureReason_FAILURE_REASON_DRAIN)
		r.apply("two", config("c", "1"))
		r.fail("n1")
	}},
	{name: "an unfinished revision that the node ran", suspects: "bad: c", undo: "c", notes: []string{"takes away c,"}, play: func(r *rig) {
		r.apply("harmless", config("b", "1"))
		r.arrive("n1")
		r.apply("bad", config("c", "bad"))
		r.fail("n1")
		r.fail("n2")
	}},
	{name: "a revision that only another node ran", suspects: "bad: c", undo: "c", notes: []string{"Another node runs", "away c,"}, leaves: true, play: func(r *rig) {
		r.apply("harmless", config("b", "1"))
		r.arrive("n2")
		r.apply("bad", config("c", "bad"))
		r.fail("n1")
	}},
	{name: "a fix that fails too", suspects: "bad: a; fix: a", undo: "a", notes: []string{"which of these"}, play: func(r *rig) {
		r.apply("bad", config("a", "bad"))
		r.fail("n1")
		r.apply("fix", config("a", "worse"))
		r.fail("n1")
	}},
	{name: "a change that was taken back", suspects: "bad: b", undo: "b", notes: []string{"takes away b,"}, play: func(r *rig) {
		r.apply("first", config("a", "bad"))
		r.fail("n1")
		r.apply("bad", config("b", "bad"))
		r.apply("revert", config("a", "good"))
		r.fail("n1")
	}},
	{name: "a deleted config", suspects: ": a", undo: "a", play: func(r *rig) {
		_, err := r.reviser.DeleteConfig(r.t.Context(), "ann", "a")
		r.must(err)
		r.fail("n1")
	}},
	{name: "a shared config", suspects: "bad: s", undo: "s", notes: []string{"takes away s,", "other pools that select s"}, play: func(r *rig) {
		r.apply("bad", config("s", "bad", "pools: [worker, master]"))
		r.fail("n1")
	}},
	{name: "a selector", suspects: "select: x", notes: []string{"selector"}, play: func(r *rig) {
		r.apply("write", config("x", "1", "pools: [extra]"))
		r.apply("select", pool("worker", workerLabel+`: ""`, "worker, extra"))
		r.fail("n1")
	}},
	{name: "a new pool that takes nodes", suspects: "split: w", undo: "w", notes: []string{"takes away w,"}, play: func(r *rig) {
		r.apply("split", pool("web", "rack: r1", "worker, web"), config("w", "bad", "pools: [web]"))
		r.fail("n1")
	}},
	{name: "node_values", suspects: "mine: v", undo: "v", notes: []string{"takes away v,"}, play: func(r *rig) {
		r.roll(config("t", "{{ .Values.x }}", "values: {x: 0}"))
		r.apply("mine", config("v", "", "node_values: {n1: {x: 1}}"))
		r.fail("n1")
	}},
	{name: "another node's values", suspects: "mine: t", undo: "t", notes: []string{"also takes back"}, play: func(r *rig) {
		r.roll(config("t", "{{ .Values.x }}", "values: {x: 0}"))
		r.apply("mine", config("t", "{{ .Values.x }}", "values: {x: 0}", "node_values: {n1: {x: 1}}"))
		r.fail("n1")
		r.apply("theirs", config("t", "{{ .Values.x }}", "values: {x: 0}", "node_values: {n1: {x: 1}, n2: {x: 2}}"))
	}},
	{name: "a secret, and then a harmless revision", notes: []string{"was db, by bob", "was there before"}, play: func(r *rig) {
		r.setSecret("good")
		r.roll(config("t", `{{ secret "db" }}`))
		r.setSecret("bad")
		r.fail("n1")
		r.apply("harmless", config("c", "1"))
		r.fail("n1")
	}},
	{name: "a config that begins to use a secret", suspects: "bad: t", undo: "t", notes: []string{"takes away t,"}, play: func(r *rig) {
		r.setSecret("any")
		r.apply("bad", config("t", `{{ secret "db" }}`))
		r.fail("n1")
	}},
	{name: "a label that a template reads", notes: []string{"labels"}, play: func(r *rig) {
		r.roll(config("t", "{{ .Node.Labels.rack }}"))
		r.label("n1", map[string]string{workerLabel: "", "rack": "r2"})
		r.fail("n1")
	}},
	{name: "a node that moves to a finished pool", notes: []string{"new to the pool"}, play: func(r *rig) {
		r.apply("masters", config("m", "1", "pools: [master]"))
		r.label("n1", map[string]string{"node-role.kubernetes.io/master": ""})
		r.arrive("n1")
		r.label("n1", map[string]string{workerLabel: ""})
		r.fail("n1")
	}},
	{name: "a new node", notes: []string{"new to the pool"}, play: func(r *rig) {
		r.apply("harmless", config("c", "1"))
		r.join("n3")
		r.fail("n3")
	}},
	{name: "the first node of a pool with a shared config", notes: []string{"new to the pool"}, play: func(r *rig) {
		r.roll(config("s", "good", "pools: [worker, master]"))
		r.joinAs("n3", "master")
		r.fail("n3")
	}},
	{name: "that node, deleted", notes: []string{"has left the pool"}, play: func(r *rig) {
		r.roll(config("s", "good", "pools: [worker, master]"))
		r.joinAs("n3", "master")
		r.fail("n3")
		r.update(func(f *fleet.Fleet, tx *state.Tx) { tx.DeleteNode(f.Nodes["n3"], "tester") })
	}},
	{name: "the first node of a new pool", notes: []string{"new to the pool"}, play: func(r *rig) {
		r.apply("new", pool("web", `node-role.kubernetes.io/web: ""`, "worker, web"), config("w", "bad", "pools: [web]"))
		r.joinAs("n3", "web")
		r.fail("n3")
	}},
	{name: "a node that waited for its first config", suspects: "first: m", undo: "m", notes: []string{"takes away m,"}, play: func(r *rig) {
		r.joinAs("n3", "master")
		r.apply("first", config("m", "bad", "pools: [master]"))
		r.fail("n3")
	}},
	{name: "a node that was away", suspects: "missed: b", notes: []string{"without node n1"}, play: func(r *rig) {
		r.apply("missed", config("b", "1"))
		r.finish("n2")
		r.fail("n1")
	}},
	{name: "a failed node that was deleted", suspects: "bad: a", undo: "a", play: func(r *rig) {
		r.apply("bad", config("a", "bad"))
		r.fail("n2")
		r.update(func(f *fleet.Fleet, tx *state.Tx) { tx.DeleteNode(f.Nodes["n2"], "tester") })
	}},
	{name: "a release that came in halves", suspects: "half: p; rest: q", undo: "p q", notes: []string{"which of these"}, play: func(r *rig) {
		r.roll(stamped("p", "1"), stamped("q", "1"))
		r.apply("half", stamped("p", "2"))
		r.apply("rest", stamped("q", "2"))
		r.fail("n1")
	}},
	{name: "a pool that is held since", suspects: "bad: a", notes: []string{"is held"}, play: func(r *rig) {
		r.roll(stamped("p", "1"), stamped("q", "1"))
		r.apply("bad", config("a", "bad"))
		r.fail("n1")
		r.apply("half", stamped("p", "2"))
	}},
	{name: "a rolling reboot", notes: []string{"No config has changed"}, play: func(r *rig) { r.fail("n1") }},
	{name: "a patch", notes: []string{"a patch"}, play: func(r *rig) {
		r.update(func(_ *fleet.Fleet, tx *state.Tx) {
			tx.EditProgress(fleet.Worker, func(p *record.Progress) { p.Patch = &pb.Patch{Id: "p"} })
			tx.PutFailure(fleet.Latch{Pool: fleet.Worker, Patch: "p"}, "n1", &record.Failure{})
		})
	}},
	// It is last, since the others need the first revision.
	{name: "revisions that were collected", notes: []string{"no longer kept"}, play: func(r *rig) {
		r.apply("bad", config("b", "bad"))
		r.apply("harmless", config("c", "1"))
		r.fail("n1")
		revisions, err := r.state.Revisions(r.t.Context())
		r.must(err)
		var head *fleet.Head
		r.state.Peek(func(f *fleet.Fleet) { head = f.Head })
		r.must(r.state.DropRevisions(r.t.Context(), head, revisions[:len(revisions)-2]))
	}},
}

func TestOnlyWhatChangedTheNodeIsBlamedAndItsUndoTakesTheNodeBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			r.t = t
			r.reset()
			s.play(r)
			c := r.culprit()
			var suspects []string
			for _, suspect := range c.GetSuspects() {
				suspects = append(suspects, suspect.GetMessage()+": "+strings.Join(suspect.GetConfigs(), " "))
			}
			if strings.Join(suspects, "; ") != s.suspects || strings.Join(c.GetUndoConfigs(), " ") != s.undo ||
				!slices.EqualFunc(c.GetNotes(), s.notes, strings.Contains) {
				t.Fatalf("got %v\nwant the suspects %q, an undo of %q, and the notes %q", c, s.suspects, s.undo, s.notes)
			}
			if s.undo == "" {
				return
			}
			_, err := r.reviser.UndoConfigs(t.Context(), "ann", &pb.UndoConfigsRequest{Configs: c.GetUndoConfigs(), To: c.GetGoodRevision()})
			r.must(err)
			r.state.Peek(func(f *fleet.Fleet) {
				if n := f.Nodes["n1"]; (f.Want(n).GetHash() != n.GetCurrent().GetHash()) != s.leaves {
					t.Errorf("after the undo n1 runs %v, and wants %v", n.GetCurrent(), f.Want(n))
				}
			})
		})
	}
}
