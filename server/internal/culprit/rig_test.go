package culprit_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/culprit"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// rig has real revisions in a real store. It writes the records of nodes itself.
type rig struct {
	t       *testing.T
	state   *state.State
	reviser *revise.Reviser
	finder  *culprit.Finder
}

func newRig(t *testing.T) *rig {
	r, dir := &rig{t: t}, t.TempDir()
	s, err := store.Open(t.Context(), store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format})
	r.must(err)
	t.Cleanup(s.Close)
	r.state = state.New(s)
	r.reviser, r.finder = revise.New(r.state, s), culprit.NewFinder(r.state)
	var mirror sync.WaitGroup
	mirror.Go(func() { r.state.Mirror(t.Context()) })
	t.Cleanup(mirror.Wait)
	_, err = r.state.TakeLease(t.Context(), "test")
	r.must(err)
	r.must(r.reviser.Bootstrap(t.Context()))
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) update(change func(*fleet.Fleet, *state.Tx)) {
	r.t.Helper()
	r.must(r.state.Update(r.t.Context(), func(f *fleet.Fleet, tx *state.Tx) error { change(f, tx); return nil }))
}

// reset leaves the workers n1 and n2, which run a config "a" and are finished.
func (r *rig) reset() {
	for _, name := range []string{"n1", "n2", "n3"} {
		r.update(func(f *fleet.Fleet, tx *state.Tx) {
			if n := f.Nodes[name]; n != nil {
				tx.DeleteNode(n, "tester")
			}
		})
	}
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		for latch, failures := range f.Failures {
			for node := range failures {
				tx.DeleteFailure(latch, node)
			}
		}
		tx.EditProgress(fleet.Worker, func(p *record.Progress) { p.Reset() })
	})
	_, err := r.reviser.Undo(r.t.Context(), "tester", &pb.UndoRequest{To: 1})
	r.must(err)
	r.join("n1")
	r.join("n2")
	r.roll(config("a", "good"))
}

func (r *rig) join(name string) { r.joinAs(name, fleet.Worker) }

func (r *rig) joinAs(name, role string) {
	r.update(func(_ *fleet.Fleet, tx *state.Tx) {
		tx.PutNode(tx.NewNode(name, map[string]string{"node-role.kubernetes.io/" + role: "", "rack": "r1"}, nil))
	})
}

func (r *rig) apply(message string, documents ...string) {
	r.t.Helper()
	_, err := r.reviser.Apply(r.t.Context(), "ann", &pb.ApplyRequest{
		Pool: fleet.Worker, Message: message, Force: true, Manifests: []*pb.Manifest{{Name: "in.yaml", Text: strings.Join(documents, "---\n")}},
	})
	r.must(err)
}

// roll applies documents, and has n1 and n2 finish them.
func (r *rig) roll(documents ...string) {
	r.t.Helper()
	r.apply("rolled", documents...)
	r.finish("n1", "n2")
}

func (r *rig) finish(nodes ...string) {
	r.arrive(nodes...)
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		tx.EditProgress(fleet.Worker, func(p *record.Progress) { p.FinishedRevision = f.Head.Pools[fleet.Worker].GetTargetRevision() })
	})
}

func (r *rig) arrive(nodes ...string) {
	for _, name := range nodes {
		r.edit(name, func(f *fleet.Fleet, rec *record.Node) { rec.Current = f.Want(f.Nodes[name]) })
	}
}

func (r *rig) edit(node string, change func(*fleet.Fleet, *record.Node)) {
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		rec := f.Nodes[node].Draft()
		change(f, rec)
		tx.PutNode(rec)
	})
}

func (r *rig) label(node string, labels map[string]string) {
	r.edit(node, func(_ *fleet.Fleet, rec *record.Node) { rec.Labels = labels })
}

func (r *rig) setSecret(value string) {
	r.update(func(_ *fleet.Fleet, tx *state.Tx) {
		tx.PutSecret(fleet.Holder{Pool: fleet.Worker}, "db", []byte(value), "bob")
	})
}

func (r *rig) fail(node string) { r.failIn(node, pb.FailureReason_FAILURE_REASON_UNHEALTHY) }

func (r *rig) failIn(node string, reason pb.FailureReason) {
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		tx.PutFailure(f.Latch(f.Nodes[node].Pool), node, &record.Failure{Reason: reason})
	})
}

// culprit returns that of the one pool which has failures.
func (r *rig) culprit() *pb.Culprit {
	var pools []*pb.Pool
	r.state.Peek(func(f *fleet.Fleet) {
		for name := range f.Head.Pools {
			if failed := len(f.PoolFailures(name)); failed > 0 {
				pools = append(pools, &pb.Pool{Name: name, Target: f.Target(name).GetName(), FailedCount: int32(failed)})
			}
		}
	})
	if len(pools) != 1 {
		r.t.Fatalf("the pools with failures are %v", pools)
	}
	r.finder.Pools(r.t.Context(), pools)
	return pools[0].GetCulprit()
}

// config writes a file of its own name. More is further lines of the document.
func config(name, contents string, more ...string) string {
	return fmt.Sprintf("variant: lockstep\nversion: 1.0.0\nname: %s\non_change: none\n"+
		"storage: {files: [{path: /etc/%[1]s, template: %[2]t, contents: {inline: %[3]q}}]}\n%[4]s\n",
		name, strings.Contains(contents, "{{"), contents, strings.Join(more, "\n"))
}

// stamped is a part of a release.
func stamped(name, release string) string {
	return fmt.Sprintf("apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\n"+
		"metadata: {name: %s, annotations: {lockstep/release: %q}}\nspec: {kernelArguments: [%[1]s=%[3]s]}\n", name, release, release)
}

func pool(name, nodeLabel, roles string) string {
	return fmt.Sprintf("apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfigPool\nmetadata: {name: %s}\nspec:\n"+
		"  nodeSelector: {matchLabels: {%s}}\n"+
		"  machineConfigSelector: {matchExpressions: [{key: machineconfiguration.openshift.io/role, operator: In, values: [%s]}]}\n",
		name, nodeLabel, roles)
}
