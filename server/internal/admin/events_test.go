package admin

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/paging"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func TestAServerWithNoTimeForItsIndexSendsEmptyPagesAndThenTheWholeList(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, dir := t.Context(), t.TempDir()
	etcd, err := store.Open(ctx, store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format})
	must(err)
	t.Cleanup(etcd.Close)
	st := state.New(etcd)
	var mirror sync.WaitGroup
	mirror.Go(func() { st.Mirror(ctx) })
	t.Cleanup(mirror.Wait)
	_, err = st.TakeLease(ctx, "test")
	must(err)
	must(revise.New(st, etcd).Bootstrap(ctx))
	const nodes = 150
	for i := range nodes {
		must(st.Update(ctx, func(_ *fleet.Fleet, tx *state.Tx) error {
			n, a := tx.NewNode(fmt.Sprint("n", i), nil, nil), &record.Attempt{}
			tx.Record(a, phase.Done, "")
			tx.Archive(n, a)
			tx.PutNode(n)
			return nil
		}))
	}

	for pageSize, want := range map[int32]string{0: "[149]", 100: "[0 0 100 49]"} {
		s := New(st, etcd, nil, nil, nil)
		s.indexTime = -1
		var sizes []int
		omitted := false
		for page, err := range paging.Follow("", func(token string) (*pb.ListEventsResponse, error) {
			return s.ListEvents(ctx, &pb.ListEventsRequest{Latest: nodes - 1, PageSize: pageSize, PageToken: token})
		}) {
			must(err)
			sizes, omitted = append(sizes, len(page.GetEvents())), omitted || page.GetOlderOmitted()
		}
		if fmt.Sprint(sizes) != want || !omitted {
			t.Errorf("with the page size %d, got pages of %v, want %s; older events are omitted: %t", pageSize, sizes, want, omitted)
		}
	}
}
