package fleet

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestOnlyACertificateFromTheGapIsLostAndOnlyForAWeek(t *testing.T) {
	taken, day := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), 24*time.Hour
	e := Epoch{Epoch: &record.Epoch{Gaps: []*record.Gap{{StartTime: timestamppb.New(taken), EndTime: timestamppb.New(taken.Add(day))}}}}
	for _, c := range []struct {
		issued, now time.Duration
		want        bool
	}{{-time.Hour, 2 * day, false}, {time.Hour, 2 * day, true}, {day + time.Hour, 2 * day, false}, {time.Hour, 8 * day, true}, {time.Hour, 9 * day, false}} {
		if got := e.Lost(taken.Add(c.issued), taken.Add(c.now)); got != c.want {
			t.Errorf("issued %s after the backup, and shown after %s: got %t, want %t", c.issued, c.now, got, c.want)
		}
	}
}
