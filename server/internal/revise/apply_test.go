package revise

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	header    = "apiVersion: machineconfiguration.openshift.io/v1\n"
	policyDoc = "apiVersion: operator.openshift.io/v1\nkind: MachineConfiguration\nmetadata: {name: cluster}\n" +
		"spec: {nodeDisruptionPolicy: {files: [{path: /etc/a, actions: [{type: None}]}]}}\n"
)

func configDoc(name, argument string) string {
	return header + fmt.Sprintf("kind: MachineConfig\nmetadata: {name: %s}\nspec: {kernelArguments: [%s]}\n", name, argument)
}

func poolDoc(name, rollout string) string {
	return header + fmt.Sprintf("kind: MachineConfigPool\nmetadata: {name: %s}\nspec:\n  rollout: {%s}\n"+
		"  nodeSelector: {matchLabels: {node-role.kubernetes.io/%[1]s: ''}}\n"+
		"  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: %[1]s}}\n", name, rollout)
}

func (r *rig) send(req *pb.ApplyRequest, docs ...string) (*pb.Change, error) {
	req.Pool, req.Manifests = fleet.Worker, []*pb.Manifest{{Name: "in.yaml", Text: strings.Join(docs, "---\n")}}
	return r.Apply(r.t.Context(), "tester", req)
}

// does applies documents, and checks what changed and that there is a warning only if one is named.
func (r *rig) does(summary, warning string, req *pb.ApplyRequest, docs ...string) {
	r.t.Helper()
	change, err := r.send(req, docs...)
	r.must(err)
	if got := summarize("", change.GetObjects()); got != summary || change.GetChanged() != (summary != "") {
		r.t.Errorf("got %q (changed: %t), want %q", got, change.GetChanged(), summary)
	}
	if got := renderer.Diagnostics(change.GetWarnings()).String(); !strings.Contains(got, warning) || warning == "" && got != "" {
		r.t.Errorf("warned %q, want %q", got, warning)
	}
}

func (r *rig) refuses(code codes.Code, says string, req *pb.ApplyRequest, docs ...string) {
	r.t.Helper()
	if _, err := r.send(req, docs...); status.Code(err) != code || !strings.Contains(err.Error(), says) {
		r.t.Errorf("got %v, want %s with %q", err, code, says)
	}
}

func pruning(owner string) *pb.ApplyRequest { return &pb.ApplyRequest{Owner: owner, Prune: true} }

func TestTargetRevisionMovesOnlyWithTheHash(t *testing.T) {
	r := newRig(t, 0)
	stamped := func(pool string, want int32) {
		t.Helper()
		head, err := r.head(t.Context())
		if r.must(err); head.Pools[pool].GetTargetRevision() != want {
			t.Errorf("in revision %d, %s is stamped %d, want %d", head.Number, pool, head.Pools[pool].GetTargetRevision(), want)
		}
	}
	stamped("worker", 1)
	r.apply("A")
	r.apply("B")
	stamped("worker", 3)
	_, err := r.Undo(t.Context(), "tester", &pb.UndoRequest{})
	r.must(err)
	stamped("worker", 4)
	if change, err := r.Undo(t.Context(), "tester", &pb.UndoRequest{To: 2}); err != nil || change.GetChanged() {
		t.Errorf("an undo to the same contents: %v, %v", change, err)
	}
	r.does("created pool db, changed pool worker", "", &pb.ApplyRequest{}, poolDoc("worker", "maxFailures: 1"), poolDoc("db", ""))
	r.does("", "", &pb.ApplyRequest{}, poolDoc("worker", "maxFailures: 1"))
	stamped("worker", 4)
	stamped("db", 5)
	stamped("master", 1)
}

func TestPruneDeletesOnlyWhatTheOwnerApplied(t *testing.T) {
	r := newRig(t, 0)
	a, b := configDoc("a", "a"), configDoc("b", "b")
	r.does("created config a, created config hand", "", &pb.ApplyRequest{}, a, configDoc("hand", "hand"))
	r.does("changed config a, created config b, created config c", "", pruning("git"), a, b, configDoc("c", "c"))
	r.does("created policy cluster, created pool db, changed pool worker", "", &pb.ApplyRequest{Owner: "git"},
		policyDoc, poolDoc("db", ""), poolDoc("worker", "maxFailures: 1"))
	r.does("changed config b", `passes from the owner "git" to "other"`, pruning("other"), b)
	r.does("", "", &pb.ApplyRequest{}, a)
	r.does("changed config c", `stays with the owner "git"`, &pb.ApplyRequest{}, configDoc("c", "fixed"))

	const pruned = "deleted config c, deleted policy cluster, deleted pool db, changed pool worker"
	r.does(pruned, "worker is built in", &pb.ApplyRequest{Owner: "git", Prune: true, DryRun: true}, a)
	r.does(pruned, "worker is built in", pruning("git"), a)
	r.does("", "", pruning("git"), a)
	_, err := r.Undo(t.Context(), "tester", &pb.UndoRequest{})
	r.must(err)
	r.does(pruned, "worker is built in", pruning("git"), a)

	r.refuses(codes.InvalidArgument, "has no objects", pruning("git"), "# nothing\n")
	r.refuses(codes.InvalidArgument, "needs an owner", pruning(""), a)
	r.refuses(codes.InvalidArgument, "not a name", pruning("a\nb"), a)
}

func TestPruneSparesAPoolThatHasNodes(t *testing.T) {
	r := newRig(t, 0)
	r.does("created pool db", "", pruning("git"), poolDoc("db", ""))
	r.update(func(_ *fleet.Fleet, tx *state.Tx) {
		tx.PutNode(tx.NewNode("n", map[string]string{"node-role.kubernetes.io/db": ""}, nil))
	})
	for _, dry := range []bool{true, false} {
		r.refuses(codes.FailedPrecondition, "pass --force", &pb.ApplyRequest{Owner: "git", Prune: true, DryRun: dry}, configDoc("a", "a"))
	}
}

func TestIfRevision(t *testing.T) {
	r := newRig(t, 0)
	r.does("created config a", "", &pb.ApplyRequest{IfRevision: 1}, configDoc("a", "a"))
	r.refuses(codes.Aborted, "is 2, not 1", &pb.ApplyRequest{IfRevision: 1}, configDoc("a", "b"))
	r.refuses(codes.Aborted, "is 2, not 3", &pb.ApplyRequest{IfRevision: 3, DryRun: true}, configDoc("a", "b"))
	r.does("", "", &pb.ApplyRequest{IfRevision: 2}, configDoc("a", "a"))
}

func TestNoRevisionHasAPoolThatWaitsForEver(t *testing.T) {
	r := newRig(t, 0)
	r.refuses(codes.InvalidArgument, `in.yaml:5: error: spec.rollout.after[0]: there is no pool "staging"`, &pb.ApplyRequest{}, poolDoc("prod", "after: [staging]"))
	r.does("created pool staging", "", pruning("git"), poolDoc("staging", "after: [worker]"))
	r.does("created pool prod", "", &pb.ApplyRequest{}, poolDoc("prod", "after: [staging]"))
	r.refuses(codes.InvalidArgument, "worker after prod after staging after worker", &pb.ApplyRequest{}, poolDoc("worker", "after: [prod]"))
	r.refuses(codes.FailedPrecondition, "after of prod", pruning("git"), configDoc("a", "a"))
	if _, err := r.DeletePool(t.Context(), "tester", "staging", true); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("deleting a pool that another waits for: %v", err)
	}
	r.does("changed pool prod, deleted pool staging", "", pruning("git"), poolDoc("prod", ""))
}

func TestGoingBackToAFailedTargetSaysSo(t *testing.T) {
	r := newRig(t, 0)
	says := func(want string) func(*pb.Change, error) {
		return func(change *pb.Change, err error) {
			t.Helper()
			if r.must(err); change.GetPools()[0].GetFailedBefore() != want {
				t.Errorf("got %v, want %q", change.GetPools(), want)
			}
		}
	}
	r.apply("bad")
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		tx.PutFailure(f.Latch(fleet.Worker), "n", &record.Failure{Message: "no disk"})
	})
	says("")(r.try("a", "bad"))
	says("")(r.try("a", "good"))
	says("n (no disk)")(r.Undo(t.Context(), "tester", &pb.UndoRequest{}))
	says("")(r.try("fix", "x"))
	says("n (no disk)")(r.DeleteConfig(t.Context(), "tester", "fix"))
	r.apply("good")
	says("n (no disk)")(r.try("a", "bad"))
}

func TestAMisspeltRoleGetsTheNearestOne(t *testing.T) {
	r := newRig(t, 0)
	change, err := r.send(&pb.ApplyRequest{}, configDoc("a, labels: {machineconfiguration.openshift.io/role: wroker}", "a"))
	r.must(err)
	if got := renderer.Diagnostics(change.GetWarnings()).String(); !strings.HasSuffix(got, `did you mean the role "worker"?`) {
		t.Errorf("warned %q", got)
	}
}
