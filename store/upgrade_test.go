package store

import (
	"errors"
	"testing"
	"time"
)

func TestUpgradingTheFormatEndsTheWritesOfAnEarlierRelease(t *testing.T) {
	cfg, _ := external{}.start(t)
	old := openWith(t, cfg)
	lease, err := old.NewLease(t.Context(), "servers/old", 6*time.Second)
	must(t, err)
	cfg.Format++
	first, second := openWith(t, cfg), openWith(t, cfg)
	write := func(s *Store) error {
		_, err := s.Commit(t.Context(), Txn{Touch: []string{"a"}})
		return err
	}
	if err := write(old); err != nil {
		t.Fatalf("opening the store has changed it: %v", err)
	}
	for _, s := range []*Store{first, second} {
		must(t, s.Upgrade(t.Context(), "servers/"))
		must(t, write(s))
	}
	select {
	case <-lease.Done():
	case <-time.After(time.Minute):
		t.Error("the earlier release keeps its lease")
	}
	if err, again := write(old), old.Upgrade(t.Context(), "servers/"); !errors.Is(err, ErrFormat) || !errors.Is(again, ErrFormat) {
		t.Errorf("the earlier release got %v and %v", err, again)
	}
}

func TestAnUpgradeThatWasCutShortStillEndsOnlyTheEarlierLeases(t *testing.T) {
	cfg, _ := external{}.start(t)
	old := openWith(t, cfg)
	_, err := old.NewLease(t.Context(), "servers/old", time.Minute)
	must(t, err)
	cfg.Format++
	s := openWith(t, cfg)
	must(t, s.replaceMark(t.Context(), mark{Format: cfg.Format, KeyCheck: s.sealer.check()}))
	_, err = s.NewLease(t.Context(), "servers/new", time.Minute)
	must(t, err)

	must(t, s.Upgrade(t.Context(), "servers/"))
	for key, want := range map[string]int{"servers/old": 0, "servers/new": 1} {
		found, err := s.get(t.Context(), keyPrefix+key)
		if must(t, err); len(found.Kvs) != want {
			t.Errorf("%s has %d leases, want %d", key, len(found.Kvs), want)
		}
	}
}
