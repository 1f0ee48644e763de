package state

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T) *store.Store {
	dir := t.TempDir()
	s, err := store.Open(t.Context(), store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "seal.key"), Format: Format})
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestTheRecordsOfFormatOneAreSealedAndStillRead(t *testing.T) {
	s, count := openStore(t), 2*store.MaxOps
	attempt := &record.Attempt{Events: []*record.Event{{Message: "postgres://app:hunter2@db"}}}
	for i := range count {
		name := fmt.Sprint("n", i)
		node, err := proto.Marshal(&record.Node{Name: name, Attempt: attempt})
		must(t, err)
		archived, err := proto.Marshal(attempt)
		must(t, err)
		_, err = s.Commit(t.Context(), store.Txn{
			Put:   []store.Item{{Key: nodePrefix + name, Value: node}, {Key: numbered(attemptPrefix, name, 1), Value: archived}},
			Touch: []string{clockKey},
		})
		must(t, err)
	}
	st := New(s)
	ctx, stop := context.WithCancel(t.Context())
	var mirror sync.WaitGroup
	defer mirror.Wait()
	defer stop()
	mirror.Go(func() { st.Mirror(ctx) })
	must(t, st.SealOldRecords(ctx))

	items, err := s.List(ctx, "")
	must(t, err)
	for _, item := range items {
		if bytes.Contains(item.Value, []byte("hunter2")) {
			t.Fatalf("%s is in the clear", item.Key)
		}
	}
	archive, err := st.Archive(ctx, "")
	if must(t, err); len(archive) != count || !proto.Equal(archive[count-1].Attempt, attempt) {
		t.Fatalf("got %d attempts, the last %v", len(archive), archive[len(archive)-1])
	}
	if got := st.fleet.Nodes["n7"].GetAttempt(); !proto.Equal(got, attempt) {
		t.Fatalf("the mirror has %v", got)
	}
}
