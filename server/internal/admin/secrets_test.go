package admin

import (
	"context"
	"path/filepath"
	"sync"
	"testing"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func TestNoSecretIsDeletedWhileARevisionIsBeingMade(t *testing.T) {
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, dir := t.Context(), t.TempDir()
	etcd, err := store.Open(ctx, store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format})
	must(etcd, err)
	t.Cleanup(etcd.Close)
	s := &Service{state: state.New(etcd), store: etcd}
	var mirror sync.WaitGroup
	mirror.Go(func() { s.state.Mirror(ctx) })
	t.Cleanup(mirror.Wait)
	must(s.state.TakeLease(ctx, "test"))
	must(nil, revise.New(s.state, etcd).Bootstrap(ctx))
	must(s.SetSecret(ctx, &pb.SetSecretRequest{Name: "db", Value: []byte("x"), Pools: []string{fleet.Worker}}))

	lock, err := s.state.LockRevisions(ctx)
	must(lock, err)
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := s.DeleteSecret(brief, &pb.DeleteSecretRequest{Name: "db"}); err == nil {
		t.Fatal("the secret was deleted although a revision may be about to name it")
	}
	lock.Unlock()
	must(s.DeleteSecret(ctx, &pb.DeleteSecretRequest{Name: "db"}))
}
