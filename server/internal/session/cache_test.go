package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func length(data []byte) int { return len(data) }

func TestAChunkIsReadOnceForAllWhoAsk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		cache := newCache(100, length, func(ctx context.Context, digest string) ([]byte, error) {
			reads.Add(1)
			time.Sleep(time.Second)
			return []byte(digest), ctx.Err()
		})
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		var nodes sync.WaitGroup
		for i, ctx := range []context.Context{gone, t.Context(), t.Context()} {
			nodes.Go(func() {
				time.Sleep(time.Duration(i) * 600 * time.Millisecond)
				if data, err := cache.get(ctx, "a"); string(data) != "a" || err != nil {
					t.Errorf("node %d got %q, %v", i, data, err)
				}
			})
		}
		if nodes.Wait(); reads.Load() != 1 {
			t.Errorf("%d reads", reads.Load())
		}
	})
}

func TestTheChunkCacheKeepsWhatIsInUseAndNoError(t *testing.T) {
	reads, broken := map[int64]int{}, errors.New("etcd is away")
	cache := newCache(100, length, func(_ context.Context, offset int64) ([]byte, error) {
		if reads[offset]++; offset == 0 && reads[0] == 1 {
			return nil, broken
		}
		return make([]byte, 10), nil
	})
	get := func(offset int64) error {
		_, err := cache.get(t.Context(), offset)
		return err
	}
	if err := get(0); !errors.Is(err, broken) {
		t.Fatalf("got %v", err)
	}
	for offset := range int64(40) {
		if err := errors.Join(get(0), get(offset+1)); err != nil {
			t.Fatal(err)
		}
	}
	if held := cache.values.Len(); reads[0] != 2 || held != 10 {
		t.Errorf("the chunk in use was read %d times, and the cache holds %d", reads[0], held)
	}
}
