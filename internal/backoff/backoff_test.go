package backoff_test

import (
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

func TestWaitsDoubleUpToALimitThatGrowsWithTheFleet(t *testing.T) {
	type span struct{ leastMs, mostMs int64 }
	type told struct{ heartbeat, spread time.Duration }
	quick := []span{{50, 100}, {100, 200}, {200, 400}, {400, 800}, {800, 1600}, {1600, 3200}, {3200, 6400}, {5000, 10_000}, {5000, 10_000}}
	for last, spans := range map[told][]span{
		{}:                              quick,
		{15 * time.Second, time.Minute}: quick,
		{time.Minute, 5 * time.Second}:  {{0, 5000}, {2500, 5000}, {5000, 10_000}, {10_000, 20_000}, {15_000, 30_000}, {15_000, 30_000}},
		{2 * time.Minute, time.Minute}:  {{0, 60_000}, {30_000, 60_000}, {60_000, 120_000}, {60_000, 120_000}},
	} {
		firsts := map[time.Duration]bool{}
		for range 1000 {
			waits := backoff.After(last.heartbeat, last.spread)
			for i, s := range spans {
				wait := waits.Next()
				if wait.Milliseconds() < s.leastMs || wait.Milliseconds() > s.mostMs {
					t.Fatalf("after %v, wait %d is %s, and not within %v ms", last, i+1, wait, s)
				}
				if i == 0 {
					firsts[wait] = true
				}
			}
		}
		if len(firsts) < 500 {
			t.Errorf("after %v, 1,000 nodes have only %d different waits", last, len(firsts))
		}
	}
}
