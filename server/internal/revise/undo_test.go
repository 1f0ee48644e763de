package revise

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// undoes takes configs back, and checks what changed and that its plan said the same.
func (r *rig) undoes(summary string, to int32, configs ...string) *pb.Change {
	r.t.Helper()
	req := &pb.UndoConfigsRequest{Configs: configs, To: to}
	plan, err := r.PlanUndo(r.t.Context(), &pb.PlanUndoRequest{Undo: req}, view.Editors)
	r.must(err)
	req.IfRevision = plan.GetRevision()
	change, err := r.UndoConfigs(r.t.Context(), "tester", req)
	r.must(err)
	if got, planned := summarize("", change.GetObjects()), summarize("", plan.GetObjects()); got != summary || planned != summary {
		r.t.Errorf("undoing %v did %q and planned %q, want %q", configs, got, planned, summary)
	}
	return change
}

func (r *rig) refusesUndo(scope access.Scope, code codes.Code, says string, req *pb.UndoConfigsRequest) {
	r.t.Helper()
	ctx := access.WithScope(r.t.Context(), scope)
	_, planErr := r.PlanUndo(ctx, &pb.PlanUndoRequest{Undo: req}, view.Editors)
	_, err := r.UndoConfigs(ctx, "tester", req)
	for _, err := range []error{planErr, err} {
		if status.Code(err) != code || !strings.Contains(err.Error(), says) {
			r.t.Errorf("undoing %v: %v, want %s with %q", req, err, code, says)
		}
	}
}

func TestSingleConfigsAreTakenBack(t *testing.T) {
	r := newRig(t, 0)
	undo := func(to int32, configs ...string) *pb.UndoConfigsRequest {
		return &pb.UndoConfigsRequest{Configs: configs, To: to}
	}
	owner := func(name string) string {
		head, err := r.head(t.Context())
		r.must(err)
		return byName(head.Catalog.GetConfigs())[name].GetOwner()
	}
	r.does("created config a, created config b", "", &pb.ApplyRequest{Owner: "first"}, configDoc("a", "a1"), configDoc("b", "b1"))
	original := r.workers().GetTarget().GetHash()
	r.does("changed config a", "passes from", &pb.ApplyRequest{Owner: "second"}, configDoc("a", "a2"))
	r.applies(configDoc("c", "c1"))
	_, err := r.DeleteConfig(t.Context(), "tester", "b")
	r.must(err)

	change := r.undoes("changed config a, created config b, deleted config c", 0, "c", "a", "b", "a")
	if got := r.workers().GetTarget().GetHash(); got != original || owner("a") != "second" || owner("b") != "first" {
		t.Errorf("the target is %s, not %s, or the owners are wrong: %q and %q", got, original, owner("a"), owner("b"))
	}
	if warned := renderer.Diagnostics(change.GetWarnings()).String(); !strings.Contains(warned, `"second" may undo this for config a`) {
		t.Errorf("warned %q", warned)
	}
	r.undoes("created config c", 0, "c")
	r.undoes("", 2, "a")
	r.undoes("deleted config a", 1, "a")
	r.refusesUndo(nil, codes.NotFound, `no config "typo"`, undo(0, "b", "typo"))
	r.refusesUndo(nil, codes.NotFound, `no config "a", now or in revision 1`, undo(1, "a"))
	r.refusesUndo(nil, codes.NotFound, "no revision 99", undo(99, "b"))
	r.refusesUndo(nil, codes.Aborted, "the latest revision is", &pb.UndoConfigsRequest{Configs: []string{"b"}, IfRevision: 1})
	if _, err := r.UndoConfigs(t.Context(), "tester", undo(1)); status.Code(err) != codes.InvalidArgument {
		t.Errorf("an undo of no configs: %v", err)
	}

	t.Log("half a release is held")
	stamped := func(name, release string) string {
		return strings.Replace(configDoc(name, name+release), "}", `, annotations: {lockstep/release: "`+release+`"}}`, 1)
	}
	r.applies(stamped("p", "1"), stamped("q", "1"))
	r.applies(stamped("p", "2"), stamped("q", "2"))
	if p := r.undoes("changed config p", 0, "p").GetPools()[0]; p.GetHeld() == "" || p.GetTarget() != p.GetPreviousTarget() {
		t.Errorf("the pool is not held: %v", p)
	}

	t.Log("a pool does not lose a config because its selector has changed since")
	before := r.applies(poolDoc("web", ""), lockstepDoc("w", "pools: [web]")).GetRevision()
	r.applies(strings.Replace(poolDoc("web", ""), "role: web", "role: front", 1), lockstepDoc("w", "pools: [front]"))
	r.refusesUndo(nil, codes.FailedPrecondition, "pool web would lose config w", undo(before, "w"))

	t.Log("a confined editor reaches no config of another pool, not even a deleted one")
	r.refusesUndo(access.Scope{"web"}, codes.PermissionDenied, "selects config b", undo(0, "b"))
	r.refusesUndo(access.Scope{"web"}, codes.NotFound, `no config "a"`, undo(2, "a"))

	revisions, err := r.state.Revisions(t.Context())
	r.must(err)
	var head *fleet.Head
	r.state.Peek(func(f *fleet.Fleet) { head = f.Head })
	r.must(r.state.DropRevisions(t.Context(), head, revisions[:len(revisions)-2]))
	r.refusesUndo(nil, codes.NotFound, "what it was before is no longer kept", undo(0, "b"))
}
