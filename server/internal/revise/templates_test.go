package revise

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

func lockstepDoc(name, body string) string {
	return "variant: lockstep\nversion: 1.0.0\nname: " + name + "\n" + body + "\n"
}

// templateDoc has its template from line 11 on.
func templateDoc(name, source, more string) string {
	return lockstepDoc(name, "on_change: [{restart: app}]\nstorage:\n  files:\n    - path: /etc/"+name+"\n      template: true\n"+
		"      contents:\n        inline: |\n          "+strings.ReplaceAll(source, "\n", "\n          ")+"\n"+more)
}

// arrive makes some workers run their wants, and adds those that are new.
func (r *rig) arrive(names ...string) {
	for range 2 {
		for rest := names; len(rest) > 0; rest = rest[min(len(rest), 20):] {
			r.update(func(f *fleet.Fleet, tx *state.Tx) {
				for _, name := range rest[:min(len(rest), 20)] {
					if n := f.Nodes[name]; n != nil {
						rec := n.Draft()
						rec.Current = f.Want(n)
						tx.PutNode(rec)
						continue
					}
					n := tx.NewNode(name, map[string]string{"node-role.kubernetes.io/worker": "", "rack": "r1"}, nil)
					n.Session, n.ProtocolLevel = &record.Session{Lease: r.lease.ID()}, 2
					tx.PutNode(n)
				}
			})
		}
	}
}

func (r *rig) workers() (pool *record.Pool) {
	r.t.Helper()
	head, err := r.head(r.t.Context())
	r.must(err)
	return head.Pools[fleet.Worker]
}

func (r *rig) applies(docs ...string) *pb.Change {
	r.t.Helper()
	change, err := r.send(&pb.ApplyRequest{}, docs...)
	r.must(err)
	return change
}

func (r *rig) plan(audience view.Audience, docs ...string) (*pb.PlanResponse, error) {
	req := &pb.ApplyRequest{Pool: fleet.Worker, Manifests: []*pb.Manifest{{Name: "in.yaml", Text: strings.Join(docs, "---\n")}}}
	return r.Plan(r.t.Context(), &pb.PlanRequest{Apply: req}, audience)
}

func TestAnApplyIsTriedOnEveryNode(t *testing.T) {
	r, none := newRig(t, 0), func() *pb.ApplyRequest { return &pb.ApplyRequest{} }
	r.refuses(codes.InvalidArgument, "in.yaml:11: error", none(), templateDoc("a", "{{ range 1000000000000 }}{{ end }}", ""))
	r.refuses(codes.InvalidArgument, "`lockstep secret set db --pool worker`", none(), templateDoc("a", `{{ secret "db" }}`, ""))
	r.refuses(codes.InvalidArgument, "since the pool is new", none(), fmt.Sprintf(builtinPool, "web"), templateDoc("a", `{{ secret "db" }}`, "pools: [web]"))
	r.does("created config a", "a new node would be blocked", none(), templateDoc("a", "{{ .Values.x }}", ""))

	r.does("changed config a", "no node of the config's pools is named n1, n2", none(),
		templateDoc("a", "{{ .Values.x }}", "node_values: {n1: {x: 1}, n2: {x: 2}}"))
	r.arrive("n1", "n2")
	r.refuses(codes.InvalidArgument, `in.yaml:12: error: storage.files[0].contents.inline: in pool worker, for n2: /etc/a: the node has no value "x"`,
		none(), templateDoc("a", "\n{{ .Values.x }}", "node_values: {n1: {x: 1}}"))
	r.does("created config b", `n1, n2 would be blocked: /etc/b: the node has no fact "gpu"`, &pb.ApplyRequest{Strict: true},
		templateDoc("b", "{{ .Facts.gpu }}", ""))
	r.applies(templateDoc("b", "{{ .Values.y }}", ""), lockstepDoc("c", "values: {y: 1}"))
	if _, err := r.DeleteConfig(t.Context(), "tester", "c"); err == nil || !strings.Contains(err.Error(), "in.yaml: error: in pool worker, for n1, n2: /etc/b, line 1") {
		t.Errorf("deleting a value that is in use: %v", err)
	}

	r.arrive("late")
	r.does("created config d", `late would be blocked: /etc/a, line 1 of its template: the node has no value "x"`,
		&pb.ApplyRequest{Strict: true}, configDoc("d", "quiet"))
	r.applies(lockstepDoc("e", "node_values: {late: {x: 3}}"))
	change, err := r.Undo(t.Context(), "tester", &pb.UndoRequest{})
	if r.must(err); !strings.Contains(renderer.Diagnostics(change.GetWarnings()).String(), "late would be blocked") {
		t.Errorf("the undo says %v", change)
	}
}

func TestANodeNeedsOnlyTheSecretsThatItTakes(t *testing.T) {
	r := newRig(t, 0)
	r.arrive("n1", "n2")
	doc := templateDoc("a", `{{ .Node.Labels.rack }}{{ if eq .Node.Name "n1" }}{{ secret "db" }}{{ end }}`, "")
	r.refuses(codes.InvalidArgument, `for n1: /etc/a: the pool has no secret "db"`, &pb.ApplyRequest{}, doc)
	r.update(func(_ *fleet.Fleet, tx *state.Tx) {
		tx.PutSecret(fleet.Holder{Node: "n1"}, "db", []byte("x"), "tester")
	})
	r.applies(doc, lockstepDoc("b", "on_change: none\nstorage: {files: [{path: /etc/a, mode: 0640}]}"))
	want := &record.Needs{Templates: true, Labels: []string{"rack"}, Secrets: []*record.SecretUse{{Name: "db", Path: "/etc/a", Config: "a"}}}
	if got := r.workers().GetNeeds(); !proto.Equal(got, want) {
		t.Errorf("the pool needs %v", got)
	}
	for rack, blocks := range map[string]bool{"r2": false, "": true} {
		why, err := r.BlockedByLabels(t.Context(), func(f *fleet.Fleet) (*record.Node, error) {
			rec := f.Nodes["n1"].Draft()
			if rec.Labels = map[string]string{"node-role.kubernetes.io/worker": ""}; rack != "" {
				rec.Labels["rack"] = rack
			}
			return rec, nil
		}, view.Editors)
		if r.must(err); strings.Contains(why, `no label "rack"`) != blocks {
			t.Errorf("with the rack %q: %q", rack, why)
		}
	}
}

func TestAPlanCountsTheNodesThatLackASecretOrADaemonForIt(t *testing.T) {
	r := newRig(t, 0)
	r.arrive("n1", "n2")
	doc := templateDoc("a", `{{ if eq .Node.Labels.rack "r2" }}{{ secret "db" }}{{ end }}`, "")
	blocks := func(plan *pb.PlanResponse, err error) string {
		r.must(err)
		return fmt.Sprint(plan.GetTally().GetBlocked(), " ", plan.GetPools()[0].GetNotes())
	}
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		rec := f.Nodes["n2"].Draft()
		rec.ProtocolLevel, rec.Capabilities = 1, &pb.Capabilities{}
		tx.PutNode(rec)
	})
	for _, audience := range []view.Audience{view.Editors, view.Viewers} {
		if got := blocks(r.plan(audience, doc)); !strings.HasPrefix(got, "1 ") || !strings.Contains(got, "On n2: its daemon is too old") {
			t.Errorf("with an old daemon: %s", got)
		}
	}
	r.applies(doc)
	r.arrive("n1")
	got := blocks(r.PlanLabels(t.Context(), func(f *fleet.Fleet) (*record.Node, error) {
		rec := f.Nodes["n1"].Draft()
		rec.Labels = map[string]string{"node-role.kubernetes.io/worker": "", "rack": "r2"}
		return rec, nil
	}, view.Editors))
	if !strings.HasPrefix(got, "1 ") || !strings.Contains(got, `On n1: /etc/a: neither the node nor its pool has the secret "db"`) {
		t.Errorf("with a label that calls for a secret: %s", got)
	}
}

func TestNodeValuesChangeBesideTheTarget(t *testing.T) {
	r := newRig(t, 0)
	doc := func(a, b int) string {
		return templateDoc("a", "{{ .Values.x }}", fmt.Sprintf("node_values: {n1: {x: %d}, n2: {x: %d}}", a, b))
	}
	limits := func() (all string) {
		r.must(r.state.Read(t.Context(), func(f *fleet.Fleet) error {
			all = fmt.Sprint(f.MaxCost(f.Nodes["n1"]), " ", f.MaxCost(f.Nodes["n2"]))
			return nil
		}))
		return all
	}
	r.applies(doc(1, 1))
	r.arrive("n1", "n2")
	first := r.workers()

	r.refuses(codes.InvalidArgument, "cost a restart on 1 node (n1)", &pb.ApplyRequest{MaxCost: pb.Cost_COST_RELOAD}, doc(2, 1))
	change, err := r.send(&pb.ApplyRequest{MaxCost: pb.Cost_COST_RESTART}, doc(2, 1))
	r.must(err)
	one := r.workers()
	if !change.GetPools()[0].GetNodeValuesChanged() || !proto.Equal(one.GetTarget(), first.GetTarget()) || one.GetValuesMark() != first.GetValuesMark() {
		t.Errorf("one node's value took the pool from %v to %v: %v", first, one, change)
	}
	if got := limits(); got != "COST_RESTART COST_UNSPECIFIED" {
		t.Errorf("the limits are %s", got)
	}
	r.arrive("n1", "n2")
	r.applies(doc(3, 3))
	if both := r.workers(); both.GetValuesMark() != both.GetNodeValues().GetDigest() || limits() != "COST_UNSPECIFIED COST_UNSPECIFIED" {
		t.Errorf("two nodes' values left %v, and the limits %s", both, limits())
	}

	r.must(r.Collect(t.Context(), time.Now()))
	_, err = r.Undo(t.Context(), "tester", &pb.UndoRequest{})
	r.must(err)
	if back := r.workers(); !proto.Equal(back.GetNodeValues(), one.GetNodeValues()) || back.GetValuesMark() != one.GetValuesMark() {
		t.Errorf("the undo left %v", back)
	}
}

func numbered(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("n%03d", i))
	}
	return names
}

func TestAPlanGroupsNodesByTheirDiff(t *testing.T) {
	r := newRig(t, 0)
	const source = "name {{ .Node.Name }}\nworkers {{ .Values.w }}"
	r.applies(templateDoc("a", source, "values: {w: 4}\nnode_values: {n000: {w: 16}, n001: {w: 2}}"))
	r.arrive(numbered(60)...)
	groups := func(doc string) (all []string, pool *pb.PoolPlan) {
		plan, err := r.plan(view.Editors, doc)
		r.must(err)
		for _, f := range plan.GetPools()[0].GetForecasts() {
			told := fmt.Sprint(len(f.GetNodes()), " ", f.GetCost())
			for _, d := range f.GetDifferences() {
				told += " " + d.GetDiff() + d.GetOmitted()
			}
			all = append(all, told)
		}
		return all, plan.GetPools()[0]
	}
	got, pool := groups(templateDoc("a", source, "values: {w: 8}\nnode_values: {n000: {w: 16}, n001: {w: 3}}"))
	want := []string{
		"58 COST_RESTART @@ -1,2 +1,2 @@\n name n002\n-workers 4\n+workers 8\nthe lines that stay are those of n002",
		"1 COST_RESTART @@ -1,2 +1,2 @@\n name n001\n-workers 2\n+workers 3\n",
		"1 COST_UNCHANGED",
	}
	if fmt.Sprint(got) != fmt.Sprint(want) || pool.GetTally().GetUnchanged() != 1 || pool.GetTally().GetUpperBound() {
		t.Errorf("the groups are %q, with %v", got, pool.GetTally())
	}
	got, pool = groups(templateDoc("a", source, "values: {w: 4}\nnode_values: {n000: {w: 17}, n001: {w: 2}}"))
	if len(got) != 1 || pool.GetTally().GetUnchanged() != 59 {
		t.Errorf("for one node's value, the groups are %q, with %v", got, pool.GetTally())
	}
	got, pool = groups(templateDoc("a", "host"+source, "values: {w: 4}\nnode_values: {n000: {w: 16}, n001: {w: 2}}"))
	if len(got) != 11 || !strings.HasPrefix(got[0], "50 COST_RESTART the diff differs from node to node") || pool.GetTally().GetRestart() != 60 {
		t.Errorf("where all differ, the groups are %q, with %v", got, pool.GetTally())
	}

	r.applies(templateDoc("b", `{{ get .Facts "arch" | default "none" }}`, ""))
	r.arrive(numbered(60)...)
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		rec := f.Nodes["n000"].Draft()
		rec.Report = &pb.Report{Drifted: []string{"/etc/b"}}
		tx.PutNode(rec)
	})
	_, pool = groups(lockstepDoc("c", "storage: {files: [{path: /etc/c, on_change: none}]}"))
	if pool.GetTally().GetRestart() != 1 || pool.GetTally().GetWrite() != 59 {
		t.Errorf("with a drifted file that reads facts: %v", pool.GetTally())
	}
}

func TestTheTemplatesOfAllNodesShareABudget(t *testing.T) {
	r := newRig(t, 0)
	r.arrive(numbered(40)...)
	const costly = "{{ range 400000 }}{{ end }}"
	r.applies(templateDoc("a", costly, "")) // It is the same for all, and so is expanded once.
	r.refuses(codes.InvalidArgument, "too many steps to expand them for every node", &pb.ApplyRequest{}, templateDoc("a", costly+"{{ .Node.Name }}", ""))
}

func TestAViewersPlanTellsNothingOfStoredValues(t *testing.T) {
	plans := map[string]bool{}
	for _, stored := range []string{"values: {p: right}\nnode_values: {n1: {q: right}}", "values: {p: other, r: 1}\nnode_values: {n2: {q: other}}"} {
		t.Run(stored, func(t *testing.T) {
			r := newSerialRig(t, 0)
			r.applies(templateDoc("a", `{{ .Values.p }}{{ get .Values "q" | default 1 }}`, ""), lockstepDoc("v", stored))
			r.arrive("n1", "n2")
			var all string
			for _, doc := range []string{
				templateDoc("spy", `{{ if eq .Values.p "right" }}{{ .Values.nope }}{{ end }}`, ""),
				templateDoc("spy", `{{ if eq (get .Values "q") "right" }}{{ range 9999999 }}{{ end }}{{ end }}`, ""),
				lockstepDoc("z", "values: {p: right}"),
				lockstepDoc("z", "node_values: {n1: {q: right}}"),
				lockstepDoc("v", "values: {p: right}\nnode_values: {n1: {q: right}}"),
			} {
				plan, err := r.plan(view.Viewers, doc)
				r.must(err)
				pool := plan.GetPools()[0]
				if pool.GetTally().GetRestart() != 2 || !pool.GetTally().GetUpperBound() {
					t.Errorf("%s\ngives %v", doc, pool)
				}
				all += strings.ReplaceAll(protojson.Format(plan), pool.GetPreviousTarget(), "")
			}
			if plans[all] = true; len(plans) > 1 {
				t.Errorf("the plans differ: %v", plans)
			}
			if _, err := r.plan(view.Viewers, templateDoc("spy", "{{ range 9999999 }}{{ end }}", "")); err == nil || !strings.Contains(err.Error(), "steps") {
				t.Errorf("a viewer's endless loop: %v", err)
			}
		})
	}
}
