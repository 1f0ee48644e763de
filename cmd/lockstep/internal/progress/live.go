package progress

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/watch"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const redrawEvery = 100 * time.Millisecond

// live is the view for terminals. It draws by the clock, so that a large fleet does not flood the screen.
type live struct {
	opts   Options
	canvas canvas

	mu    sync.Mutex
	frame frame
}

func newLive(opts Options) *live {
	return &live{opts: opts, canvas: canvas{out: opts.Out}, frame: frame{
		pools: make([]*pb.Pool, len(opts.Pools)), nodes: map[string]*pb.Node{}, palette: newPalette(opts.Screen.Color),
	}}
}

func (l *live) follow(ctx context.Context, c *client.Client) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		for update, err := range watch.Lasting(ctx, c.WatchNodes(ctx, &pb.WatchNodesRequest{Pool: l.opts.filter()}), l.lost) {
			if err != nil {
				return // The wait for the pool meets the same error, and reports it.
			}
			l.nodes(update.Response.GetNodes(), update.Response.GetRemoved(), update.First)
		}
	})
	ticker := time.NewTicker(redrawEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.draw()
		}
	}
}

func (l *live) finish(ctx context.Context, c *client.Client) {
	ctx, cancel := context.WithTimeout(ctx, lastLook)
	defer cancel()
	if nodes, err := c.Nodes(ctx, &pb.ListNodesRequest{Pool: l.opts.filter()}); err == nil {
		l.nodes(nodes, nil, true)
	}
	l.frame.final = true
	l.draw()
}

func (l *live) pool(p *pb.Pool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, name := range l.opts.Pools {
		if name == p.GetName() {
			l.frame.pools[i] = p
		}
	}
}

func (l *live) nodes(changed []*pb.Node, removed []string, whole bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.frame.lost = false; whole {
		clear(l.frame.nodes)
	}
	for _, n := range changed {
		l.frame.nodes[n.GetName()] = n
	}
	for _, name := range removed {
		delete(l.frame.nodes, name)
	}
}

func (l *live) lost(error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frame.lost = true
	return true
}

func (l *live) draw() {
	width, height := l.opts.Screen.Size()
	l.mu.Lock()
	lines := l.frame.lines(width, height, time.Now())
	l.mu.Unlock()
	l.canvas.draw(lines, width)
}
