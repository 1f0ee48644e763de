package revise

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

type rig struct {
	*Reviser
	t     *testing.T
	lease *store.Lease
}

func newRig(t *testing.T, quota int64) *rig {
	t.Parallel()
	return newSerialRig(t, quota)
}

func newSerialRig(t *testing.T, quota int64) *rig {
	r, dir := &rig{t: t}, t.TempDir()
	s, err := store.Open(t.Context(), store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format, Quota: quota})
	r.must(err)
	t.Cleanup(s.Close)
	r.Reviser = New(state.New(s), s)
	var mirror sync.WaitGroup
	mirror.Go(func() { r.state.Mirror(t.Context()) })
	t.Cleanup(mirror.Wait)
	r.lease, err = r.state.TakeLease(t.Context(), "test")
	r.must(err)
	r.must(r.Bootstrap(t.Context()))
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) try(name, contents string) (*pb.Change, error) {
	return r.Apply(r.t.Context(), "tester", &pb.ApplyRequest{Pool: fleet.Worker, Manifests: []*pb.Manifest{{Text: fmt.Sprintf(
		`{"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "metadata": {"name": %q},
		"spec": {"config": {"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/etc/%[1]s", "contents": {"source": "data:,%s"}}]}}}}`,
		name, contents)}}})
}

// apply returns the workers' new target.
func (r *rig) apply(contents string) (target *pb.RenderedRef) {
	r.t.Helper()
	_, err := r.try("a", contents)
	r.must(err)
	r.state.Peek(func(f *fleet.Fleet) { target = f.Target(fleet.Worker) })
	return target
}

func (r *rig) update(change func(*fleet.Fleet, *state.Tx)) {
	r.t.Helper()
	r.must(r.state.Update(r.t.Context(), func(f *fleet.Fleet, tx *state.Tx) error { change(f, tx); return nil }))
}

// join adds a connected worker that runs one config and has fetched another.
func (r *rig) join(name string, current, fetched *pb.RenderedRef) {
	r.update(func(_ *fleet.Fleet, tx *state.Tx) {
		n := tx.NewNode(name, map[string]string{"node-role.kubernetes.io/worker": ""}, nil)
		n.Current, n.Session = current, &record.Session{Lease: r.lease.ID()}
		n.Attempt = &record.Attempt{Id: name, Target: fetched, Cost: pb.Cost_COST_REBOOT}
		tx.Record(n.GetAttempt(), phase.Fetched, "")
		tx.PutNode(n)
	})
}

func (r *rig) wantStored(want bool, contents ...string) {
	r.t.Helper()
	for _, text := range contents {
		if _, err := r.store.Blob(r.t.Context(), blob.Of([]byte(text)).GetDigest()); (err == nil) != want {
			r.t.Errorf("reading %.20q: %v, but it should be stored: %t", text, err, want)
		}
	}
}

func TestCollectionKeepsWhatNodesNeedAndWhatUndoCanReach(t *testing.T) {
	r, ctx := newRig(t, 0), t.Context()
	r.join("n", r.apply("runs"), r.apply("fetched"))
	forgotten := fleet.Latch{Pool: fleet.Worker, Hash: r.apply("unused").GetHash()}
	for i := range KeptRevisions {
		r.apply(fmt.Sprint("v", i))
	}
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		tx.PutFailure(forgotten, "n", &record.Failure{})
		tx.PutFailure(f.Latch(fleet.Worker), "n", &record.Failure{})
	})

	// An apply in progress has written a blob that nothing names yet.
	lock, err := r.state.LockRevisions(ctx)
	r.must(err)
	r.must(r.store.PutBlobs(ctx, map[string][]byte{blob.Of([]byte("early")).GetDigest(): []byte("early")}))
	if err := r.Collect(ctx, time.Now()); !errors.Is(err, store.ErrConflict) {
		t.Errorf("the collection does not say that it gave way: %v", err)
	}
	r.wantStored(true, "early", "unused")
	lock.Unlock()

	r.must(r.Collect(ctx, time.Now()))
	r.wantStored(false, "early", "unused")
	r.wantStored(true, "runs", "fetched", "v0", "v99")
	r.state.Peek(func(f *fleet.Fleet) {
		if len(f.Failures) != 1 || f.Failures[forgotten] != nil {
			t.Errorf("failures: %v", f.Failures)
		}
	})
	if _, err := r.Undo(ctx, "tester", &pb.UndoRequest{To: 4}); status.Code(err) != codes.NotFound {
		t.Errorf("undo to a collected revision: %v", err)
	}

	revision := func() int64 {
		n, err := r.store.Commit(ctx, store.Txn{Touch: []string{"probe"}})
		r.must(err)
		return n
	}
	before := revision()
	r.must(r.Collect(ctx, time.Now()))
	if writes := revision() - before - 1; writes != 0 {
		t.Errorf("with nothing to collect, it wrote %d times", writes)
	}
	change, err := r.Undo(ctx, "tester", &pb.UndoRequest{To: 5})
	if r.must(err); change.GetRevision() != KeptRevisions+5 || change.GetObjects()[0].GetResult() != "changed" {
		t.Errorf("undo to the oldest revision: %v", change)
	}
}

func TestEventsAreBoundedAndOutliveTheirNodeForAWhile(t *testing.T) {
	r, ctx := newRig(t, 0), t.Context()
	archived := func(want int) {
		t.Helper()
		if archive, err := r.state.Archive(ctx, "n"); err != nil || len(archive) != want {
			t.Fatalf("%d attempts are filed, want %d; %v", len(archive), want, err)
		}
	}
	file := func(count int) {
		for range count {
			r.update(func(f *fleet.Fleet, tx *state.Tx) {
				n := proto.CloneOf(f.Nodes["n"].Node)
				tx.Archive(n, n.GetAttempt())
				tx.PutNode(n)
			})
		}
	}
	r.join("n", nil, nil)
	file(state.KeptAttempts + 5)
	r.update(func(f *fleet.Fleet, tx *state.Tx) { tx.DeleteNode(f.Nodes["n"], "tester") })
	r.join("n", nil, nil)
	file(2)
	r.must(r.Collect(ctx, time.Now()))
	archived(state.KeptAttempts + 2)
	r.must(r.Collect(ctx, time.Now().Add(state.Retention+time.Minute)))
	archived(2)
}

func TestAppliesStopShortOfTheQuotaButDeletesDoNot(t *testing.T) {
	r := newRig(t, 16<<20)
	var err error
	for i := 0; err == nil; i++ {
		_, err = r.try(fmt.Sprint("big", i), strings.Repeat(fmt.Sprint(i%10), 1<<20+i))
	}
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "80%") {
		t.Fatalf("got %v", err)
	}
	for _, name := range []string{"big0", "big1"} {
		_, err = r.DeleteConfig(t.Context(), "tester", name)
		r.must(err)
	}
	r.must(r.Collect(t.Context(), time.Now()))
	r.wantStored(false, strings.Repeat("0", 1<<20))
}

func TestAppliesAtTheSameTimeAllLand(t *testing.T) {
	r := newRig(t, 0)
	var appliers sync.WaitGroup
	for i := range 10 {
		appliers.Go(func() {
			if _, err := r.try(fmt.Sprint("c", i), "x"); err != nil {
				t.Error(err)
			}
		})
	}
	appliers.Wait()
	if head, err := r.head(t.Context()); err != nil || head.Number != 11 || len(head.Catalog.GetConfigs()) != 10 {
		t.Errorf("got %v, %v", head, err)
	}
}

// A grant is decided on the mirror and committed a moment later. Whatever it depended on may change in between.
func TestAGrantCommitsOnlyIfNothingThatItDependsOnHasChanged(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig, *store.Lock){
		"nothing":     nil,
		"leadership":  func(_ *rig, lock *store.Lock) { lock.Unlock() },
		"the target":  func(r *rig, _ *store.Lock) { r.apply("newer") },
		"its members": func(r *rig, _ *store.Lock) { r.join("late", nil, nil) },
		"a pause": func(r *rig, _ *store.Lock) {
			r.update(func(_ *fleet.Fleet, tx *state.Tx) {
				tx.EditProgress(fleet.Worker, func(p *record.Progress) { p.PausedBy = "ops" })
			})
		},
		"a failure": func(r *rig, _ *store.Lock) {
			r.update(func(f *fleet.Fleet, tx *state.Tx) { tx.PutFailure(f.Latch(fleet.Worker), "other", &record.Failure{}) })
		},
		"another grant": func(r *rig, _ *store.Lock) {
			r.update(func(f *fleet.Fleet, tx *state.Tx) {
				n := proto.CloneOf(f.Nodes["second"].Node)
				n.Slot = &record.Slot{Pool: fleet.Worker}
				tx.PutNode(n)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, ctx := newRig(t, 0), t.Context()
			target := r.apply("new")
			r.join("first", nil, target)
			r.join("second", nil, target)
			lock, err := r.state.Campaign(ctx)
			r.must(err)

			// The leader is a second server, whose mirror stands still while it decides.
			slow := state.New(r.store)
			var mirror sync.WaitGroup
			mirror.Go(func() { slow.Mirror(ctx) })
			t.Cleanup(mirror.Wait)
			r.must(slow.Sync(ctx))
			wrote, err := slow.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
				tenure := leader.Tenure{Fence: lock.Fence(), Steady: time.Now}
				if tenure.Advance(f, tx, fleet.Worker); meanwhile != nil {
					meanwhile(r, lock)
				}
				return nil
			})
			if !wrote || errors.Is(err, store.ErrConflict) != (meanwhile != nil) {
				t.Errorf("wrote %t, %v", wrote, err)
			}
			slow.Peek(func(f *fleet.Fleet) {
				if granted := f.Nodes["first"].GetSlot() != nil; granted != (meanwhile == nil) {
					t.Errorf("granted is %t", granted)
				}
			})
		})
	}
}
