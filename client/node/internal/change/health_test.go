package change

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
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
	if err := r.NoteUnits(t.Context(), p, &Plan{Running: []string{"drained", "sound"}}); err != nil || !slices.Equal(p.Running, []string{"drained", "sound", "young"}) {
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

// flaky notes each call, and fails it as many times as it is told to.
type flaky struct {
	host.Systemd
	failures map[string]int
	calls    *[]string
}

func (s flaky) call(what string) error {
	*s.calls = append(*s.calls, what)
	if s.failures[what]--; s.failures[what] >= 0 {
		return errors.New("it fails")
	}
	return nil
}

func (s flaky) DaemonReload(context.Context) error           { return s.call("daemon-reload") }
func (s flaky) Restart(_ context.Context, name string) error { return s.call(name) }

func TestARollbackRepeatsOnlyWhatHasNotWorked(t *testing.T) {
	back := (&Plan{Actions: []disruption.Action{
		{Type: pb.ActionType_ACTION_TYPE_DAEMON_RELOAD},
		{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: "a"},
		{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: "b"},
	}}).Reverse()
	for _, c := range []struct {
		failures map[string]int
		want     string
	}{
		{map[string]int{"a": 2}, "[daemon-reload a b a a b]"},
		{map[string]int{"b": 2}, "[daemon-reload a b b b]"},
		{map[string]int{"daemon-reload": 2}, "[daemon-reload a b daemon-reload daemon-reload a b]"},
	} {
		r, done := newRig(t), map[disruption.Action]bool{}
		var calls []string
		r.Systemd = flaky{r.Systemd, c.failures, &calls}
		for try := range 3 {
			if err := r.Activate(t.Context(), back, done); (err == nil) != (try == 2) {
				t.Errorf("try %d of %s: %v", try, c.want, err)
			}
		}
		if fmt.Sprint(calls) != c.want {
			t.Errorf("got %v, want %s", calls, c.want)
		}
	}
}
