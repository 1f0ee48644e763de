package update

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
)

func TestAWaitEndsWhenTheUnitHasBeenUpForLongEnough(t *testing.T) {
	now := time.Unix(1000, 0)
	settling := func(left time.Duration) error {
		return activate.Fault{Problem: activate.JustStarted, Until: now.Add(left)}
	}
	for name, c := range map[string]struct {
		err  error
		want time.Duration
	}{
		"steady before the wait ends": {fmt.Errorf("wrapped: %w", settling(time.Second)), time.Second},
		"steady after it":             {settling(3 * time.Second), 2 * time.Second},
		"a failed unit":               {activate.Fault{Problem: activate.Failed}, 2 * time.Second},
		"a failed health check":       {errors.New("exit status 1"), 2 * time.Second},
	} {
		if got := shortened(2*time.Second, c.err, now); got != c.want {
			t.Errorf("%s: the wait is %s, want %s", name, got, c.want)
		}
	}
}
