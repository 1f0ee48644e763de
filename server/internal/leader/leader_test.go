package leader

import (
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func TestPoolsThatShareARecordAllCommitInOneRound(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	etcd, err := store.Open(ctx, store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Close)
	st := state.New(etcd)
	var mirror sync.WaitGroup
	mirror.Go(func() { st.Mirror(ctx) })
	t.Cleanup(mirror.Wait)
	if _, err = st.TakeLease(ctx, "test"); err != nil {
		t.Fatal(err)
	}

	r := &round{state: st, writing: map[string]bool{}}
	for range 20 {
		r.try(ctx, "a grant", func(_ *fleet.Fleet, tx *state.Tx) time.Duration {
			tx.EditProgress(fleet.Master, claimControlPlane)
			return 0
		})
	}
	r.wait()
	st.Peek(func(f *fleet.Fleet) {
		if got := f.Progress[fleet.Master].GetControlPlaneGrant(); got != 20 {
			t.Errorf("%d of 20 were committed", got)
		}
	})
}
