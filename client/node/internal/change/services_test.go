package change

import (
	"context"
	"errors"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// lateSystemd has the time run out while it is asked about a unit.
type lateSystemd struct {
	host.Systemd
	timeUp context.CancelFunc
}

func (s lateSystemd) Trouble(ctx context.Context, _ string) (string, error) {
	s.timeUp()
	return "", ctx.Err()
}

func TestAServiceCheckThatRunsOutOfTimeDoesNotPass(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.Systemd = lateSystemd{r.Systemd, cancel}
	if err := r.CheckServices(ctx, &Plan{Running: []string{"unnamed.service"}}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
}
