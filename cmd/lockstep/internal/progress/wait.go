// Package progress waits for rollouts and shows how they go: redrawn in place on a terminal, line by line elsewhere.
package progress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/watch"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Options says what to wait for, and where to show it.
type Options struct {
	Pools []string
	// Since is the server's time from which events are news. Zero means the start of the wait.
	Since time.Time
	Out   io.Writer
	// Screen is the terminal behind Out. Nil means plain lines.
	Screen *Screen
}

// view is told of a wait's course. Its methods may be called at the same time.
type view interface {
	// follow watches what the view needs besides the pools, until ctx ends.
	follow(ctx context.Context, c *client.Client)
	pool(p *pb.Pool)
	// finish is called once all else has returned.
	finish(ctx context.Context, c *client.Client)
}

// Wait returns once every pool is updated, one has halted, or ctx ends. It outlasts the loss of the server.
// The pools are as it last saw them, in the order given; one that it never saw has only its name.
func Wait(ctx context.Context, c *client.Client, opts Options) ([]*pb.Pool, error) {
	var v view = newLines(opts)
	if opts.Screen != nil {
		v = newLive(opts)
	}
	following, stop := context.WithCancel(ctx)
	defer stop()
	var follower sync.WaitGroup
	follower.Go(func() { v.follow(following, c) })

	pools, err := awaitPools(ctx, c, opts.Pools, v)
	stop()
	follower.Wait()
	v.finish(ctx, c)
	if err != nil && ctx.Err() != nil && !errors.Is(err, client.ErrHalted) {
		err = ctx.Err()
	}
	return pools, err
}

func awaitPools(ctx context.Context, c *client.Client, names []string, v view) (pools []*pb.Pool, err error) {
	for len(names) > 0 {
		// The caller has just reached the server, so it is restarting even if this wait never saw it.
		if pools, err = c.WaitForRollouts(ctx, names, v.pool); status.Code(err) != codes.Unavailable {
			break
		}
		if err = watch.Pause(ctx); err != nil {
			break
		}
	}
	for i, name := range names {
		pools[i] = cmp.Or(pools[i], &pb.Pool{Name: name})
	}
	return pools, err
}

// lastLook bounds the call by which a view catches up, as its watch may be behind that of the pool.
const lastLook = 2 * time.Second

// filter is the pool to narrow a watch down to: none if there are several, so that one stream serves them all.
func (o Options) filter() string {
	if len(o.Pools) == 1 {
		return o.Pools[0]
	}
	return ""
}
