package progress

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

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

	// since is the time from which events are news, or nil until that is known. It and events belong to follow, and then to finish.
	since  *timestamppb.Timestamp
	events watch.Events

	mu   sync.Mutex
	said map[string]string
}

func newLines(opts Options) *lines {
	l := &lines{opts: opts, said: map[string]string{}}
	if !opts.Since.IsZero() {
		l.since = timestamppb.New(opts.Since)
	}
	return l
}

// news watches the events that this wait should tell of. Without a time to start from, those are the events after the latest so far.
func (l *lines) news(ctx context.Context, c *client.Client) iter.Seq2[*pb.WatchEventsResponse, error] {
	return func(yield func(*pb.WatchEventsResponse, error) bool) {
		if l.since == nil {
			latest, err := c.Events(ctx, &pb.ListEventsRequest{Pool: l.opts.filter(), Latest: 1})
			if err != nil {
				yield(nil, err)
				return
			}
			l.since = &timestamppb.Timestamp{}
			if len(latest) > 0 {
				l.since = timestamppb.New(latest[len(latest)-1].GetTime().AsTime().Add(time.Nanosecond))
			}
		}
		l.events.Watch(ctx, c, &pb.WatchEventsRequest{Pool: l.opts.filter(), StartTime: l.since})(yield)
	}
}

func (l *lines) follow(ctx context.Context, c *client.Client) {
	down := false
	lost := func(error) bool {
		down = true
		l.note("lost the server; trying again")
		return true
	}
	for update, err := range watch.Lasting(ctx, l.news(ctx, c), lost) {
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
	if l.since == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lastLook)
	defer cancel()
	start := l.events.Resume(l.since)
	for e, err := range c.AllEvents(ctx, &pb.ListEventsRequest{Pool: l.opts.filter(), StartTime: start}) {
		if err == nil {
			l.reportUnseen(start, e)
		}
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

// reportUnseen reports those events from a time on that have not been seen yet.
func (l *lines) reportUnseen(start *timestamppb.Timestamp, events ...*pb.Event) {
	l.report(l.events.Unseen(watch.From(start, events)))
}

func (l *lines) report(events []*pb.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range events {
		if !slices.Contains(l.opts.Pools, e.GetPool()) {
			continue
		}
		line := "node " + e.GetNode() + ": " + phase.Name(e.GetPhase())
		if message := show.EventMessage(e); message != "" {
			line += ": " + message
		}
		l.write(e.GetTime().AsTime(), line)
	}
}

func (l *lines) note(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.write(time.Now(), line)
}

func (l *lines) write(at time.Time, line string) {
	fmt.Fprintln(l.opts.Out, at.Local().Format(time.TimeOnly), text.Line(line))
}
