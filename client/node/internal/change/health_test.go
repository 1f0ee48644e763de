package change

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// troubled answers for the units that it knows, and fails for the rest.
type troubled struct {
	host.Systemd
	units map[string]string
}

func (s troubled) Trouble(_ context.Context, name string) (string, error) {
	if trouble, ok := s.units[name]; ok {
		return trouble, nil
	}
	return "", errors.New("no answer")
}

func (s troubled) Running(context.Context) ([]string, error) {
	return slices.Sorted(maps.Keys(s.units)), nil
}

func TestAServiceThatKeptFailingBeforeIsNotHeldAgainstAnUpdate(t *testing.T) {
	r := newRig(t)
	r.Systemd = troubled{r.Systemd, map[string]string{"looping": "keeps failing", "sound": "", "young": host.JustStarted}}
	p := &Plan{Cost: pb.Cost_COST_REBOOT}
	if err := r.NoteRunning(t.Context(), p, []string{"drained", "sound"}); err != nil || !slices.Equal(p.Running, []string{"drained", "sound", "young"}) {
		t.Fatalf("got %v, %v", p.Running, err)
	}
}

func TestServicesPassOnlyWhenEachIsSeenInGoodOrder(t *testing.T) {
	r := newRig(t)
	r.Systemd = troubled{r.Systemd, map[string]string{"sound": "", "young": host.JustStarted, "slow": host.Starting, "dead": "has failed"}}
	for _, c := range []struct {
		watched, running []string
		want             string
		quiet            bool
	}{
		{[]string{"sound"}, []string{"sound"}, "<nil>", false},
		{[]string{"young"}, nil, "young has only just started", true},
		{nil, []string{"young"}, "young ran before the update, and has only just started", true},
		{[]string{"young"}, []string{"slow", "young"}, "slow ran before the update, and has not finished starting", false},
		{[]string{"young", "slow"}, []string{"dead"}, "dead ran before the update, and has failed", false},
		{[]string{"dead"}, []string{"dead"}, "dead has failed", false},
		{nil, []string{"silent"}, "unit silent: no answer", false},
	} {
		err := r.CheckServices(t.Context(), &Plan{Watched: c.watched, Running: c.running})
		if fmt.Sprint(err) != c.want || errors.Is(err, ErrJustStarted) != c.quiet {
			t.Errorf("%v and %v: got %v, want %s", c.watched, c.running, err, c.want)
		}
	}
}
