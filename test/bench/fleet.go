package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// dialers is how many nodes join or first connect at once, as in the floor.
const dialers = 64

// fleet is a server and its simulated nodes. It judges the limit by what the nodes do, and not by what the server says.
type fleet struct {
	*server
	size, limit int
	connectTook time.Duration

	// out counts the nodes between their grant and their Done.
	out, mostOut atomic.Int64
	firstGrant   atomic.Pointer[time.Time]
	receipts     samples
	// expanded counts the templates that came to their node's own value.
	expanded atomic.Int64
	// restarting allows nodes to lose their sessions, and returned counts those that have a new one.
	restarting atomic.Bool
	returned   atomic.Int64
}

// newFleet returns once every node is connected and updated.
func (b *bench) newFleet(ctx context.Context) (*fleet, error) {
	digits, percent := strings.CutSuffix(b.maxUnavailable, "%")
	limit, err := strconv.Atoi(digits)
	if err != nil {
		return nil, fmt.Errorf("--max-unavailable %q is not a number or a percentage", b.maxUnavailable)
	}
	if percent {
		limit = b.nodes * limit / 100
	}
	f := &fleet{size: b.nodes, limit: max(limit, 1)}
	if f.server, err = b.newServer(ctx); err != nil {
		return nil, err
	}
	if _, err := f.apply(ctx, workerPool(b.maxUnavailable)); err != nil {
		return nil, err
	}
	nodes := make([]*node, f.size)
	err = each(ctx, f.size, func(ctx context.Context, i int) (err error) {
		n := &node{fleet: f, name: nodeName(i), hello: &pb.Hello{BootId: rand.Text(), Version: "bench", Facts: factsOf(i)}}
		nodes[i] = n
		n.config, err = client.Join(ctx, client.Config{Servers: []string{f.address}}, n.name, f.token)
		return err
	})
	if err != nil {
		return nil, err
	}
	began := time.Now()
	err = each(ctx, f.size, func(ctx context.Context, i int) error { return nodes[i].connect(ctx) })
	f.connectTook = time.Since(began)
	for _, n := range slices.DeleteFunc(nodes, func(n *node) bool { return n.session == nil }) {
		b.tasks.Go(func() { b.fail(fmt.Errorf("%s: %w", n.name, n.run(b.life))) })
	}
	if err == nil {
		_, err = f.settle(ctx)
	}
	if err == nil {
		// The status can be ahead of the last receipts.
		err = until(ctx, "every node has its receipts", func() bool { return f.receipts.count() == 2*f.size })
	}
	return f, err
}

func each(ctx context.Context, count int, work func(context.Context, int) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(dialers)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		workers.Go(func() error { return work(ctx, i) })
	}
	return workers.Wait()
}

// leave notes that a node has its grant.
func (f *fleet) leave() error {
	f.firstGrant.CompareAndSwap(nil, new(time.Now()))
	out := f.out.Add(1)
	for most := f.mostOut.Load(); out > most && !f.mostOut.CompareAndSwap(most, out); {
		most = f.mostOut.Load()
	}
	if out > int64(f.limit) {
		return fmt.Errorf("%d nodes are out, and the limit is %d", out, f.limit)
	}
	return nil
}

// rolled is what one rollout took, from the start of its apply.
type rolled struct {
	target       string
	took, toward time.Duration
}

// roll changes a file that needs a reboot, and waits until the pool is Updated.
func (f *fleet) roll(ctx context.Context) (rolled, error) {
	f.firstGrant.Store(nil)
	f.receipts.drain()
	text := config("rollout", 1)
	if f.bench.template {
		text = templated(f.size)
	}
	began := time.Now()
	if _, err := f.apply(ctx, text); err != nil {
		return rolled{}, err
	}
	pool, err := f.settle(ctx)
	took := time.Since(began)
	if err != nil {
		return rolled{}, err
	}
	first := f.firstGrant.Load()
	if first == nil || int(pool.GetUpdatedCount()) != f.size {
		return rolled{}, fmt.Errorf("the pool is Updated with %d of %d nodes", pool.GetUpdatedCount(), f.size)
	}
	return rolled{pool.GetTarget(), took, first.Sub(began)}, nil
}

// checkEvents holds that the server has every phase of every node on record for a target, once and in order.
func (f *fleet) checkEvents(ctx context.Context, target string) error {
	events, err := f.api.Events(ctx, nil)
	if err != nil {
		return err
	}
	phases := map[string][]pb.Phase{}
	for _, e := range events {
		if e.GetConfig() == target {
			phases[e.GetNode()] = append(phases[e.GetNode()], e.GetPhase())
		}
	}
	for name, got := range phases {
		if !slices.Equal(got, wholeUpdate) {
			return fmt.Errorf("%s has the phases %v on record", name, got)
		}
	}
	if len(phases) != f.size {
		return fmt.Errorf("%d of %d nodes have phases on record", len(phases), f.size)
	}
	return nil
}
