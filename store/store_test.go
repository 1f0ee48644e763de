package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func configIn(dir string) Config {
	return Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "seal.key"), Format: 1}
}

func open(t *testing.T) *Store { return openWith(t, newConfig(t, 0)) }

func put(t *testing.T, s *Store, key, value string) int64 {
	t.Helper()
	revision, err := s.Commit(t.Context(), Txn{Put: []Item{{Key: key, Value: []byte(value)}}})
	must(t, err)
	return revision
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func TestCommitsShareWritesAndLoseNoUpdate(t *testing.T) {
	s, ctx := open(t), t.Context()
	const writers, each = 200, 5
	first := put(t, s, "start", "")
	var group sync.WaitGroup
	for w := range writers {
		group.Go(func() {
			for i := range each {
				if _, err := s.Commit(ctx, Txn{Put: []Item{{Key: fmt.Sprint("own/", w, "/", i)}}, Touch: []string{"clock"}}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	if writes := put(t, s, "end", "") - first; writes >= writers*each/2 {
		t.Errorf("%d commits took %d writes", writers*each, writes)
	}
	if items, err := s.List(ctx, "own/"); err != nil || len(items) != writers*each {
		t.Fatalf("%d keys, %v", len(items), err)
	}

	for range 20 {
		group.Go(func() {
			for err := ErrConflict; errors.Is(err, ErrConflict); {
				item, _ := s.Get(ctx, "counter")
				n, _ := strconv.Atoi(string(item.Value))
				_, err = s.Commit(ctx, Txn{If: []Condition{{"counter", item.Version}}, Put: []Item{{Key: "counter", Value: []byte(strconv.Itoa(n + 1))}}})
			}
		})
	}
	group.Wait()
	if item, _ := s.Get(ctx, "counter"); string(item.Value) != "20" {
		t.Errorf("the counter is %s", item.Value)
	}
}

func TestATransactionLingersOnlyAfterASharedWrite(t *testing.T) {
	s, ctx := open(t), t.Context()
	commit := func(ctx context.Context, key string, linger time.Duration) (int64, error) {
		return s.Commit(ctx, Txn{Put: []Item{{Key: key}}, Linger: linger})
	}
	if _, err := commit(ctx, "alone", time.Hour); err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	for i := range 200 {
		group.Go(func() { put(t, s, fmt.Sprint("crowd/", i), "") })
	}
	group.Wait()
	var revisions [2]int64
	for i := range revisions {
		group.Go(func() {
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
			revisions[i], _ = commit(ctx, fmt.Sprint("late/", i), 2*time.Second)
		})
	}
	if group.Wait(); revisions[0] == 0 || revisions[0] != revisions[1] {
		t.Errorf("two that came apart were written at %v", revisions)
	}
}

// etcd judges all nested conditions first, so of two grants in one group both would succeed.
func TestAGroupTakesNoTransactionThatDependsOnAnEarlierMember(t *testing.T) {
	txn := func(reads, writes, touches string) *pending {
		p := newPending(nil)
		if reads != "" {
			p = newPending([]Condition{{Key: reads}})
		}
		if p.add(clientv3.OpPut(keyPrefix+writes, "")); touches != "" {
			p.touches = []string{keyPrefix + touches}
		}
		return p
	}
	for _, c := range []struct {
		second *pending
		joins  bool
	}{
		{txn("", "other", "version"), true}, {txn("read", "other", ""), true}, {txn("", "read", ""), true},
		{txn("version", "other", ""), false}, {txn("written", "other", ""), false}, {txn("", "written", ""), false},
		{txn("", "version", ""), false}, {txn("", "other", "written"), false},
	} {
		g := group{written: map[string]bool{}, touched: map[string]bool{}}
		g.admit(txn("read", "written", "version"))
		if got := g.admit(c.second); got != c.joins {
			t.Errorf("%+v: joined is %t", c.second, got)
		}
	}
}

func TestBlobs(t *testing.T) {
	s, ctx := open(t), t.Context()
	blobs := map[string][]byte{}
	for _, size := range []int{0, 1, chunkSize - 1, chunkSize, chunkSize + 1, 5<<20 + 3} {
		blobs[digestOf(noise(size))] = noise(size)
	}
	must(t, s.PutBlobs(ctx, blobs))
	before := put(t, s, "a", "")
	must(t, s.PutBlobs(ctx, blobs))
	if writes := put(t, s, "a", "") - before - 1; writes != 0 {
		t.Errorf("putting them again took %d writes", writes)
	}
	for digest, want := range blobs {
		whole, err := s.Blob(ctx, digest)
		must(t, err)
		var pieces []byte
		for err == nil {
			var chunk []byte
			chunk, err = s.Chunk(ctx, digest, int64(len(pieces)))
			pieces = append(pieces, chunk...)
		}
		if is(t, err, ErrNotFound); !bytes.Equal(whole, want) || !bytes.Equal(pieces, want) {
			t.Errorf("a blob of %d bytes came back as %d, and in pieces as %d", len(want), len(whole), len(pieces))
		}
	}
	if s.PutBlobs(ctx, map[string][]byte{digestOf(nil): []byte("other")}) == nil {
		t.Error("it took a blob under the wrong digest")
	}

	// A write that was cut short lacks its first chunk. It is no blob, and the next put completes it.
	big := noise(5<<20 + 3)
	first := chunkKey(s.sealer.name(digestOf(big)), 0)
	_, err := behind(t, s).Delete(ctx, first)
	must(t, err)
	_, err = s.Blob(ctx, digestOf(big))
	is(t, err, ErrNotFound)
	must(t, s.PutBlobs(ctx, blobs))

	_, err = s.CollectBlobs(ctx, nil, Condition{Key: "a"})
	is(t, err, ErrConflict)
	if deleted, err := s.CollectBlobs(ctx, map[string]bool{digestOf(big): true}); err != nil || deleted != len(blobs)-1 {
		t.Fatalf("deleted %d, %v", deleted, err)
	}
	_, err = s.Blob(ctx, digestOf(big))
	must(t, err)

	// A chunk is sealed for its place, so it cannot stand in for another.
	second, err := behind(t, s).Get(ctx, chunkKey(s.sealer.name(digestOf(big)), 1))
	must(t, err)
	_, err = behind(t, s).Put(ctx, first, string(second.Kvs[0].Value))
	must(t, err)
	if _, err := s.Chunk(ctx, digestOf(big), 0); err == nil || bytes.Contains(second.Kvs[0].Value, big[chunkSize:chunkSize+16]) {
		t.Error("a chunk is not sealed")
	}
}

func TestAWatchStartsAgainAfterMissingChanges(t *testing.T) {
	s := open(t)
	for i := range scanPage/40 + 1 {
		var txn Txn
		for j := range 40 {
			txn.Put = append(txn.Put, Item{Key: fmt.Sprint("w/", i, "/", j)})
		}
		_, err := s.Commit(t.Context(), txn)
		must(t, err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var seen []string
	s.Watch(ctx, "w/", func(u Update) error {
		switch seen = append(seen, fmt.Sprint(u.Reset, len(u.Items))); len(seen) {
		case 1: // Between the list and the watch, what the watch would need is compacted away.
			put(t, s, "w/missed", "")
			dropHistory(t, s, put(t, s, "elsewhere", ""))
		case 2:
			_, err := s.Commit(ctx, Txn{Put: []Item{{Key: "w/new"}, {Key: "elsewhere"}}, Delete: []string{"w/missed"}})
			must(t, err)
		case 3:
			if u.Items[0].Version != u.Revision || u.Items[1].Key != "w/missed" || u.Items[1].Version != 0 {
				t.Errorf("got %+v", u)
			}
			stop()
		}
		return nil
	})
	if got, want := strings.Join(seen, ", "), "true 2040, true 2041, false 2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALockHasOneHolderAndFencesItsFormerOne(t *testing.T) {
	s, ctx := open(t), t.Context()
	a, err := s.NewLease(ctx, "a", time.Minute)
	must(t, err)
	b, err := s.NewLease(ctx, "b", time.Minute)
	must(t, err)
	held, err := a.Lock(ctx, "leader")
	must(t, err)
	for _, rival := range []*Lease{a, b} {
		brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		_, err = rival.Lock(brief, "leader")
		cancel()
		is(t, err, context.DeadlineExceeded)
	}
	fenced := func(lock *Lock) error {
		_, err := s.Commit(ctx, Txn{If: []Condition{lock.Fence()}, Put: []Item{{Key: "grant"}}})
		return err
	}
	must(t, fenced(held))

	won := make(chan *Lock)
	go func() {
		lock, _ := b.Lock(ctx, "leader")
		won <- lock
	}()
	again, err := s.NewLease(ctx, "a", time.Minute) // The same process, started anew.
	must(t, err)
	successor := <-won
	is(t, fenced(held), ErrConflict)
	held.Unlock()
	must(t, fenced(successor))

	successor.Unlock()
	_, err = again.Lock(ctx, "leader")
	must(t, err)
	again.Close()
	if item, err := s.Get(ctx, "a"); err != nil || item.Version != 0 {
		t.Errorf("a closed lease's key is %+v, %v", item, err)
	}
}

func TestAStoreOpensOnlyWithItsKeyAndAFormatThatIsKnown(t *testing.T) {
	ctx, cfg := t.Context(), newConfig(t, 0)
	s, err := Open(ctx, cfg)
	must(t, err)
	put(t, s, "kept", "value")
	s.Close()
	key, err := os.ReadFile(cfg.SealKeyFile)
	must(t, err)

	for content, says := range map[string]string{strings.Repeat("ab", 32): "is not the key that sealed", "short": "is not a seal key"} {
		must(t, os.WriteFile(cfg.SealKeyFile, []byte(content), 0o600))
		if _, err := Open(ctx, cfg); err == nil || !strings.Contains(err.Error(), says) {
			t.Fatalf("got %v, want %q", err, says)
		}
	}
	must(t, os.WriteFile(cfg.SealKeyFile, append([]byte("\ufeff"), bytes.ReplaceAll(key, []byte("\n"), []byte("\r\n"))...), 0o600))
	s, err = Open(ctx, cfg)
	must(t, err)
	if item, err := s.Get(ctx, "kept"); err != nil || string(item.Value) != "value" {
		t.Fatalf("got %+v, %v", item, err)
	}

	_, err = behind(t, s).Put(ctx, formatKey, `{"format": 2}`)
	must(t, err)
	_, err = s.Commit(ctx, Txn{Put: []Item{{Key: "late"}}})
	is(t, err, ErrFormat)
	s.Close()
	_, err = Open(ctx, cfg)
	is(t, err, ErrFormat)
}

func TestAFullMemberRecoversByItself(t *testing.T) {
	const quota = 8 << 20
	cfg := configIn(t.TempDir())
	cfg.Quota, cfg.CompactEvery = quota, time.Hour
	s, ctx := openWith(t, cfg), t.Context()
	rewrite := func() error {
		_, err := s.Commit(ctx, Txn{Put: []Item{{Key: "churn", Value: noise(512 << 10)}}})
		return err
	}
	eventually(t, "etcd is full of history", func() bool { return rewrite() != nil })
	s.tasks.Go(func() { s.upkeepLoop(20 * time.Millisecond) })
	eventually(t, "etcd takes writes again", func() bool { return rewrite() == nil })
	eventually(t, "the history is gone", func() bool {
		usage, err := s.Usage(ctx)
		return err == nil && usage.Quota == quota && usage.Used < quota/4
	})
}

func TestWideAndNarrowTransactionsTogetherStayWithinEtcdsLimit(t *testing.T) {
	s := open(t)
	var writers sync.WaitGroup
	for i := range 400 {
		writers.Go(func() {
			ops, touches := 1, 1
			if i%20 == 0 {
				ops, touches = MaxOps, MaxTouches*(i/20%2)
			}
			var txn Txn
			for j := range ops {
				key := fmt.Sprintf("k/%d/%d", i, j)
				txn.If, txn.Put = append(txn.If, Condition{Key: key}), append(txn.Put, Item{Key: key})
			}
			for j := range touches {
				txn.Touch = append(txn.Touch, fmt.Sprint("t/", j))
			}
			if _, err := s.Commit(t.Context(), txn); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if items, err := s.List(t.Context(), "k/"); len(items) != 380+20*MaxOps {
		t.Errorf("got %d keys, %v", len(items), err)
	}
}
