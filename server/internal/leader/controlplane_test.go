package leader_test

import (
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const role = "node-role.kubernetes.io/"

// Two pools have each decided on a grant before either grant is committed.
func TestOfTwoGrantsToControlPlaneNodesOnlyOneCommits(t *testing.T) {
	for _, c := range []struct {
		name, label string
		first, last string
		want        error
	}{
		{"master first", "control-plane", fleet.Master, fleet.Worker, store.ErrConflict},
		{"master last", "control-plane", fleet.Worker, fleet.Master, store.ErrConflict},
		{"the older label", "master", fleet.Worker, fleet.Master, store.ErrConflict},
		{"other nodes", "other", fleet.Master, fleet.Worker, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			ctx, dir := t.Context(), t.TempDir()
			must := func(err error) {
				if t.Helper(); err != nil {
					t.Fatal(err)
				}
			}
			s, err := store.Open(ctx, store.Config{
				Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format,
			})
			must(err)
			t.Cleanup(s.Close)
			st := state.New(s)
			var mirror sync.WaitGroup
			mirror.Go(func() { st.Mirror(ctx) })
			t.Cleanup(mirror.Wait)
			lease, err := st.TakeLease(ctx, "test")
			must(err)
			reviser := revise.New(st, s)
			must(reviser.Bootstrap(ctx))
			_, err = reviser.Apply(ctx, "tester", &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: masterByName}}})
			must(err)
			for _, pool := range []string{fleet.Master, fleet.Worker} {
				must(st.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
					n := tx.NewNode(pool, map[string]string{role + "worker": "", role + c.label: "", "name": pool}, nil)
					n.Session = &record.Session{Lease: lease.ID()}
					n.Attempt = &record.Attempt{Id: "a", Target: f.Target(pool), Cost: pb.Cost_COST_REBOOT}
					tx.Record(n.Attempt, phase.Fetched, "")
					tx.PutNode(n)
					return nil
				}))
			}
			tenure := &leader.Tenure{Fence: store.Condition{Key: "no such key"}, Steady: time.Now}
			decide := func(pool string) store.Txn {
				txn, err := st.Prepare(time.Now(), func(f *fleet.Fleet, tx *state.Tx) error {
					tenure.Advance(f, tx, pool)
					return nil
				})
				if must(err); txn == nil {
					t.Fatalf("pool %s grants nothing", pool)
				}
				return *txn
			}
			first, last := decide(c.first), decide(c.last)
			_, err = s.Commit(ctx, first)
			must(err)
			if _, err := s.Commit(ctx, last); !errors.Is(err, c.want) {
				t.Errorf("the second grant: got %v, want %v", err, c.want)
			}
		})
	}
}

// masterByName leaves the other control-plane node among the workers.
const masterByName = `apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: master}
spec:
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: master}}
  nodeSelector: {matchLabels: {name: master}}
`
