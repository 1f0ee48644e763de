package progress

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/watch"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// lines is the view for logs: a line for each event, and for each change of what a pool waits for.
type lines struct {
	opts Options

	mu     sync.Mutex
	said   map[string]string
	events watch.Events
	// primed says that old events can be told from new ones.
	primed bool
}

func newLines(opts Options) *lines {
	return &lines{opts: opts, said: map[string]string{}, primed: !opts.Since.IsZero()}
}

func (l *lines) follow(ctx context.Context, c *client.Client) {
	down := false
	lost := func(error) bool {
		down = true
		l.note("lost the server; trying again")
		return true
	}
	for update, err := range watch.Lasting(ctx, c.WatchEvents(ctx, &pb.WatchEventsRequest{Pool: l.opts.filter()}), lost) {
		if err != nil {
			return // The wait for the pool meets the same error, and reports it.
		}
		if down {
			down = false
			l.note("the server is back")
		}
		l.report(update.Response.GetEvents())
	}
}

func (l *lines) finish(ctx context.Context, c *client.Client) {
	if !l.primed {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lastLook)
	defer cancel()
	if events, err := c.Events(ctx, &pb.ListEventsRequest{Pool: l.opts.filter()}); err == nil {
		l.report(events)
	}
}

var duration = regexp.MustCompile(`\b(\d+[smhd])+\b`)

// gistOf is a pool's message without what changes with time alone, and without the phases, which events tell already.
func gistOf(p *pb.Pool) string {
	gist := duration.ReplaceAllString(p.GetMessage(), "")
	for each := phase.Fetched; each <= phase.Abandoned; each++ {
		gist = strings.ReplaceAll(gist, phase.Name(each), "")
	}
	return p.GetTarget() + " " + gist
}

func (l *lines) pool(p *pb.Pool) {
	if client.Updated(p) || p.GetHalted() {
		return // The outcome is the caller's to tell.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	gist := gistOf(p)
	if l.said[p.GetName()] != gist {
		l.said[p.GetName()] = gist
		l.write(time.Now(), fmt.Sprintf("pool %s: %s; %s", p.GetName(), show.Counts(p), p.GetMessage()))
	}
}

func (l *lines) report(events []*pb.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.events.Unseen(events) {
		if !l.primed || e.GetTime().AsTime().Before(l.opts.Since) || !slices.Contains(l.opts.Pools, e.GetPool()) {
			continue
		}
		line := "node " + e.GetNode() + ": " + phase.Name(e.GetPhase())
		if message := show.EventMessage(e); message != "" {
			line += ": " + message
		}
		l.write(e.GetTime().AsTime(), line)
	}
	l.primed = true
}

func (l *lines) note(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.write(time.Now(), line)
}

func (l *lines) write(at time.Time, line string) {
	fmt.Fprintln(l.opts.Out, at.Local().Format(time.TimeOnly), text.Line(line))
}
