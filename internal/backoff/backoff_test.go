package backoff_test

import (
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

func TestWaitsDoubleUpToALimitThatGrowsWithTheFleet(t *testing.T) {
	type span struct{ leastMs, mostMs int64 }
	for heartbeat, spans := range map[time.Duration][]span{
		0:           {{50, 100}, {100, 200}, {200, 400}, {400, 800}, {800, 1600}, {1600, 3200}, {3200, 6400}, {5000, 10_000}, {5000, 10_000}},
		time.Minute: {{0, 5000}, {2500, 5000}, {5000, 10_000}, {10_000, 20_000}, {15_000, 30_000}, {15_000, 30_000}},
		time.Hour:   {{0, 10_000}, {5000, 10_000}, {10_000, 20_000}, {20_000, 40_000}, {30_000, 60_000}, {30_000, 60_000}},
	} {
		firsts := map[time.Duration]bool{}
		for range 1000 {
			waits := backoff.After(heartbeat)
			for i, s := range spans {
				wait := waits.Next()
				if wait.Milliseconds() < s.leastMs || wait.Milliseconds() > s.mostMs {
					t.Fatalf("after a heartbeat of %s, wait %d is %s, and not within %v ms", heartbeat, i+1, wait, s)
				}
				if i == 0 {
					firsts[wait] = true
				}
			}
		}
		if len(firsts) < 500 {
			t.Errorf("after a heartbeat of %s, 1,000 nodes have only %d different waits", heartbeat, len(firsts))
		}
	}
}

func TestOnlyAnIdleNodeOfALargeFleetIsPatientWithOneServer(t *testing.T) {
	for heartbeat, want := range map[time.Duration]time.Duration{0: 0, 15 * time.Second: 0, 2 * time.Minute: 10 * time.Second} {
		waits := backoff.After(heartbeat)
		if waits.Next(); backoff.Patience(waits.Context(t.Context())) != want {
			t.Errorf("after a heartbeat of %s, the patience is not %s", heartbeat, want)
		}
	}
}
