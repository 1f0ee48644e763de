package session

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAssignmentNeverGivesASilentNodeMoreTime(t *testing.T) {
	seconds := func(n int) time.Duration { return time.Duration(n) * time.Second }
	for _, c := range []struct{ first, after, next, want int }{
		{15, 5, 15, 25}, {15, 14, 120, 25}, {120, 5, 15, 30}, {120, 119, 15, 130},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, s := time.Now(), newSilence()
			s.heard(seconds(c.first))
			time.Sleep(seconds(c.after))
			s.told(seconds(c.next))
			for <-s.timer.C; s.rang() == nil; {
				<-s.timer.C
			}
			if got := time.Since(began); got != seconds(c.want) {
				t.Errorf("%+v: it ended after %s", c, got)
			}
		})
	}
}
