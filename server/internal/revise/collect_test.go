package revise

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/store"
)

func TestATightStoreLosesRevisionsOnlyIfThatMakesRoom(t *testing.T) {
	const quota = 64 << 20
	r, ctx := newRig(t, quota), t.Context()
	const piece = 64 << 10 // Larger ones leave so many free pages that the file may reach the quota.
	filled := int64(0)
	// etcd's figure lags behind the writes, so those are counted here, and the figure is then waited for.
	fillTo := func(percent int64) {
		for ; filled < quota/100*percent; filled += piece {
			filler := store.Item{Key: fmt.Sprint("filler/", filled), Value: make([]byte, piece)}
			_, err := r.store.Commit(ctx, store.Txn{Put: []store.Item{filler}})
			r.must(err)
		}
		for range time.Tick(10 * time.Millisecond) {
			usage, err := r.store.Usage(ctx)
			if r.must(err); usage.Used >= filled {
				return
			}
		}
	}
	wantKept := func(want int) {
		t.Helper()
		r.must(r.Collect(ctx, time.Now()))
		revisions, err := r.state.Revisions(ctx)
		if r.must(err); len(revisions) != want {
			t.Fatalf("%d revisions are kept, want %d", len(revisions), want)
		}
	}
	for _, contents := range []string{"a", "b", "c"} {
		r.apply(contents)
	}
	fillTo(tightPercent)
	wantKept(4)

	for _, contents := range []string{strings.Repeat("x", 1<<20), "d", strings.Repeat("y", 1<<20)} {
		r.apply(contents)
	}
	wantKept(keptWhenTight)

	fillTo(fullPercent)
	wantKept(keptWhenTight) // An apply that took room can still be undone.
	_, err := r.DeleteConfig(ctx, "tester", "a")
	r.must(err)
	wantKept(1)
}
