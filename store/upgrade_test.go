package store

import (
	"errors"
	"testing"
)

func TestUpgradingTheFormatEndsTheWritesOfAnEarlierRelease(t *testing.T) {
	cfg, _ := external{}.start(t)
	old := openWith(t, cfg)
	cfg.Format++
	first, second := openWith(t, cfg), openWith(t, cfg)
	write := func(s *Store) error {
		_, err := s.Commit(t.Context(), Txn{Touch: []string{"a"}})
		return err
	}
	if err := write(old); err != nil {
		t.Fatalf("opening the store has changed it: %v", err)
	}
	if err := errors.Join(first.Upgrade(t.Context()), second.Upgrade(t.Context()), write(first), write(second)); err != nil {
		t.Fatal(err)
	}
	if err, again := write(old), old.Upgrade(t.Context()); !errors.Is(err, ErrFormat) || !errors.Is(again, ErrFormat) {
		t.Errorf("the earlier release got %v and %v", err, again)
	}
}
