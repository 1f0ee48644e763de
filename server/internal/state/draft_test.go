package state

import (
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

func TestTheMirrorHasWhatWasStoredAndNotWhatWasLastTried(t *testing.T) {
	r := NewReplica(nil, openStore(t))
	try := func(boot string) []store.Item {
		txn, err := r.Prepare(time.Now(), func(_ *fleet.Fleet, tx *Tx) error { tx.PutNode(&record.Node{Name: "n", BootId: boot}); return nil })
		if err != nil {
			t.Fatal(err)
		}
		txn.Put[0].Version = 1
		return txn.Put
	}
	expect := func(stored []store.Item, want string) {
		t.Helper()
		edits, err := r.Decode(t.Context(), store.Update{Items: stored})
		r.Apply(edits)
		r.Peek(func(f *fleet.Fleet) {
			if got := f.Nodes["n"].GetBootId(); got != want || err != nil {
				t.Errorf("got %q, %v, want %q", got, err, want)
			}
		})
	}
	won := try("won")
	try("lost")
	expect(won, "won")
	expect(try("next"), "next")
}
