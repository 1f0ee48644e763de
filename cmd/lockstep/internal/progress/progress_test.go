package progress

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/lipgloss"
	"github.com/charmbracelet/x/ansi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func busyFrame(color bool, inFlight int) *frame {
	f := &frame{palette: newPalette(color), nodes: map[string]*pb.Node{"idle": {Name: "idle", Pool: "worker"}}, pools: []*pb.Pool{
		{Name: "worker", NodeCount: 10, UpdatedCount: 4, UpdatingCount: 2, Message: "2 of 2 slots taken"},
		nil,
		{Name: "db", NodeCount: 2, Paused: true, Message: "paused by admin"},
	}}
	for i := range inFlight {
		name := fmt.Sprint("web-", i)
		f.nodes[name] = &pb.Node{
			Name: name, Pool: "worker", SlotPool: "worker", Phase: phase.Granted,
			PhaseTime: timestamppb.New(now.Add(-7 * time.Second)), Message: "draining\x1b[2J",
		}
	}
	return f
}

func TestFrame(t *testing.T) {
	want := []string{
		"worker  ██████▒▒▒░░░░░░  4/10 updated, 2 updating",
		`  web-0  Granted       7s  draining\x1b[2J`,
		`  web-1  Granted       7s  draining\x1b[2J`,
		"db      ░░░░░░░░░░░░░░░  0/2 updated",
		"  paused by admin",
	}
	if diff := cmp.Diff(want, busyFrame(false, 2).lines(61, 24, now)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	colored := strings.Join(busyFrame(true, 2).lines(61, 24, now), "\n")
	if !strings.Contains(colored, "\x1b[32m█") || ansi.Strip(colored) != strings.Join(want, "\n") {
		t.Errorf("in colour: %q", colored)
	}
}

func TestFrameShowsWhatHoldsARollout(t *testing.T) {
	f := &frame{palette: newPalette(false), pools: []*pb.Pool{{
		Name: "db", NodeCount: 3, UpdatedCount: 1, HeldCount: 1, Step: 1, Reboot: &pb.Reboot{}, Message: "step 1 of 1 is held",
		Spec: &pb.PoolSpec{Rollout: &pb.RolloutPolicy{Steps: []*pb.Step{{}}}},
	}}, nodes: map[string]*pb.Node{
		"a": {Name: "a", Pool: "db", Connected: true, Phase: phase.Fetched, HeldBy: "ops", Message: "held by ops"},
		"b": {Name: "b", Pool: "db", Connected: true, Phase: phase.Done, Unhealthy: "no disk", Message: "unhealthy: no disk"},
	}}
	want := []string{
		"db  ██████░░░░░░░░░░░░░░  1/3 updated, 1 held, rolling reboot, step 1/1",
		"  b  Unhealthy         unhealthy: no disk",
		"  a  Held              held by ops",
		"  step 1 of 1 is held",
	}
	if diff := cmp.Diff(want, f.lines(81, 24, now)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFrameFitsAnyScreen(t *testing.T) {
	f := busyFrame(true, 40)
	f.lost = true
	for _, width := range []int{2, 3, 10, 40, 200} {
		for height := 2; height < 50; height++ {
			lines := f.lines(width, height, now)
			if w, h := lipgloss.Size(strings.Join(lines, "\n")); w >= width || h >= height {
				t.Fatalf("%dx%d on a screen of %dx%d", w, h, width, height)
			}
		}
	}
	if got := ansi.Strip(strings.Join(f.lines(80, 12, now), "\n")); !strings.Contains(got, "and 37 more\ndb ") {
		t.Errorf("the nodes that do not fit are not counted, or crowd out a pool:\n%s", got)
	}
}

func TestCanvasRedrawsInPlace(t *testing.T) {
	var out strings.Builder
	c := canvas{out: &out}
	for _, step := range []struct {
		lines []string
		width int
		want  string
	}{
		{[]string{"one", "two"}, 80, "\rone\x1b[K\ntwo\x1b[K\n\x1b[J"},
		{[]string{"one", "two"}, 80, ""},
		{[]string{"123456789"}, 80, "\r\x1b[2A123456789\x1b[K\n\x1b[J"},
		{[]string{"12…"}, 4, "\r\x1b[3A12…\x1b[K\n\x1b[J"},
	} {
		out.Reset()
		if c.draw(step.lines, step.width); out.String() != step.want {
			t.Errorf("%q: got %q, want %q", step.lines, &out, step.want)
		}
	}
}

func TestLinesDoNotRepeat(t *testing.T) {
	var out strings.Builder
	l := newLines(Options{Pools: []string{"worker"}, Since: now, Out: &out})
	for _, message := range []string{
		"a holds the only slot: Granted for 0s",
		"a holds the only slot: Granted for 1h05m",
		"a holds the only slot: Rebooting for 2s",
		"a holds the only slot: Rebooting for 9s, offline",
		"step 1 of 2 is soaking, 10m left",
		"step 1 of 2 is soaking, 45s left",
		"waiting for the window that opens Sat 5 Jan 22:00 UTC, in 4d",
		"waiting for the window that opens Sat 5 Jan 22:00 UTC, in 3h20m",
	} {
		l.pool(&pb.Pool{Name: "worker", NodeCount: 1, Message: message})
	}
	events := []*pb.Event{
		{Node: "old", Pool: "worker", Phase: phase.Done, Time: timestamppb.New(now.Add(-time.Second))},
		{Node: "other", Pool: "db", Phase: phase.Done, Time: timestamppb.New(now)},
		{Node: "a", Pool: "worker", Phase: phase.Failed, Time: timestamppb.New(now), Message: "no\ndisk"},
	}
	for range 2 {
		l.reportUnseen(l.since, slices.Clone(events)...)
	}

	var got []string
	for line := range strings.Lines(out.String()) {
		got = append(got, strings.TrimSpace(line[len(time.TimeOnly):]))
	}
	want := []string{
		"pool worker: 0/1 updated; a holds the only slot: Granted for 0s",
		"pool worker: 0/1 updated; a holds the only slot: Rebooting for 9s, offline",
		"pool worker: 0/1 updated; step 1 of 2 is soaking, 10m left",
		"pool worker: 0/1 updated; waiting for the window that opens Sat 5 Jan 22:00 UTC, in 4d",
		"node a: Failed: no | disk",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
