package server

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func TestOnlyAServerThatStaysDownIsForgotten(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	s, err := store.Open(ctx, store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "seal.key"), Format: state.Format})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	st, now := state.New(s), time.Now()
	if _, err := st.TakeLease(ctx, "alive"); err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"alive", "down"} {
		if err := st.Announce(ctx, id, []string{id + ":1"}); err != nil {
			t.Fatal(err)
		}
	}
	p := &peers{state: st, id: "self", own: []string{"self:1"}}
	for _, step := range []struct {
		after time.Duration
		want  []string
	}{
		{0, []string{"alive:1", "down:1", "self:1"}},
		{forgetAfter, []string{"alive:1", "down:1", "self:1"}},
		{forgetAfter + time.Second, []string{"alive:1", "self:1"}},
	} {
		if p.refresh(ctx, now.Add(step.after)); !slices.Equal(p.all(), step.want) {
			t.Errorf("after %s: got %v, want %v", step.after, p.all(), step.want)
		}
	}
}
