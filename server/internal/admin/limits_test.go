package admin

import (
	"strings"
	"testing"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestItemsThatGrowPastAPageAreLeftToTheNext(t *testing.T) {
	nodes := page[*pb.Node]{limit: limit{items: 10, bytes: 250}}
	for range 4 {
		n := &pb.Node{}
		nodes.add(n)
		n.Message = strings.Repeat("x", 100)
	}
	if nodes.refit(); len(nodes.items) != 2 || !nodes.more {
		t.Errorf("the page has %d nodes, and more follow: %t", len(nodes.items), nodes.more)
	}
}

func TestAWatchThatWasSlowToReadGoesOnSoon(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{0: watchPace, 100 * time.Millisecond: 500 * time.Millisecond, time.Hour: 2 * time.Second} {
		if got := restAfter(took); got != want {
			t.Errorf("after a look of %s it rests for %s, want %s", took, got, want)
		}
	}
}
