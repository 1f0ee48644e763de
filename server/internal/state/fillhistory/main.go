// Command fillhistory gives a stopped server's fleet as much history as a server keeps. It is for tests and benchmarks, for
// which 32 real rollouts would take too long.
//
// It files copies of each node's latest attempt away, through the same transactions as a server. Each round of copies lies
// further in the past, and keeps the real rollout's order of events across nodes. It also adds to the audit trail.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// recordsPerWrite fits in one transaction, where an attempt also deletes the oldest and a node's record may be written.
const recordsPerWrite = store.MaxOps / 4

func main() {
	dataDir := flag.String("data-dir", "", "the server's data directory, with an embedded etcd")
	audits := flag.Int("audits", 0, "how many audit records to add")
	flag.Parse()
	if err := run(*dataDir, *audits); err != nil {
		log.Fatal(err)
	}
}

func run(dataDir string, audits int) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	s, err := store.Open(ctx, store.Config{
		Dir: filepath.Join(dataDir, "etcd"), SealKeyFile: filepath.Join(dataDir, "seal.key"), Format: state.Format, Existing: true,
	})
	if err != nil {
		return err
	}
	defer s.Close()
	st := state.New(s)
	var mirror sync.WaitGroup
	mirror.Go(func() { st.Mirror(ctx) })
	defer func() { stop(); mirror.Wait() }()
	if err := fillAttempts(ctx, st); err != nil {
		return err
	}
	return fillAudits(ctx, st, audits)
}

func fillAttempts(ctx context.Context, st *state.State) error {
	var nodes []*record.Node
	first, last := int64(math.MaxInt64), int64(0)
	err := st.Read(ctx, func(f *fleet.Fleet) error {
		for name, n := range f.Nodes {
			events := n.GetAttempt().GetEvents()
			if len(events) == 0 {
				return fmt.Errorf("node %s has no attempt to copy", name)
			}
			first, last = min(first, events[0].GetSequence()), max(last, events[len(events)-1].GetSequence())
			nodes = append(nodes, proto.CloneOf(n.Node))
		}
		return nil
	})
	if err != nil {
		return err
	}
	rollout := time.Duration(last-first)*time.Microsecond + time.Second
	for ago := state.KeptAttempts; ago > 0; ago-- {
		writers, ctx := errgroup.WithContext(ctx)
		writers.SetLimit(8)
		for some := range slices.Chunk(nodes, recordsPerWrite) {
			writers.Go(func() error { return archive(ctx, st, some, time.Duration(ago)*rollout, ago == 1) })
		}
		if err := writers.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// archive files one copy of each node's attempt away. The nodes' own records are written only with the last copy.
func archive(ctx context.Context, st *state.State, nodes []*record.Node, ago time.Duration, last bool) error {
	err := st.Update(ctx, func(_ *fleet.Fleet, tx *state.Tx) error {
		for _, n := range nodes {
			rec := proto.CloneOf(n)
			if tx.Archive(rec, earlier(n.GetAttempt(), ago)); last {
				tx.PutNode(rec)
			}
		}
		return nil
	})
	for _, n := range nodes {
		n.NextArchive++
	}
	return err
}

func earlier(a *record.Attempt, ago time.Duration) *record.Attempt {
	a = proto.CloneOf(a)
	a.Id = rand.Text()
	for _, e := range a.GetEvents() {
		e.Time = timestamppb.New(e.GetTime().AsTime().Add(-ago))
		e.Sequence -= ago.Microseconds()
	}
	return a
}

func fillAudits(ctx context.Context, st *state.State, count int) error {
	for done := 0; done < count; done += recordsPerWrite {
		err := st.Update(ctx, func(_ *fleet.Fleet, tx *state.Tx) error {
			for i := done; i < min(done+recordsPerWrite, count); i++ {
				tx.Audit("filler", fmt.Sprintf("label node node-%06d: rack=r%d", i, i%100), fleet.Worker)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
