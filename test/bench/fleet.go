package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// fleet is a server and simulated nodes.
type fleet struct {
	*server
	*tally
	size int
	// herd is nil if the nodes are in other processes.
	herd        *herd
	connectTook time.Duration
}

// emptyFleet gives a server the worker pool for the nodes that are to come.
func (b *bench) emptyFleet(ctx context.Context, s *server) (*fleet, error) {
	digits, percent := strings.CutSuffix(b.maxUnavailable, "%")
	limit, err := strconv.Atoi(digits)
	if err != nil {
		return nil, fmt.Errorf("--max-unavailable %q is not a number or a percentage", b.maxUnavailable)
	}
	if percent {
		limit = b.nodes * limit / 100
	}
	f := &fleet{server: s, size: b.nodes}
	if f.tally, err = openTally(b.path("tally")); err != nil {
		return nil, err
	}
	f.limit.Store(int64(max(limit, 1)))
	_, err = f.apply(ctx, workerPool(b.maxUnavailable))
	return f, err
}

// newFleet starts one server, and plays the nodes in this process. It returns once every node is connected and updated.
func (b *bench) newFleet(ctx context.Context) (*fleet, error) {
	s, err := b.newServer(ctx)
	if err != nil {
		return nil, err
	}
	f, err := b.emptyFleet(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := f.populate(ctx, s.token); err != nil {
		return nil, err
	}
	_, err = f.settle(ctx)
	return f, err
}

// populate plays the nodes in this process, and returns once each has its first config.
func (f *fleet) populate(ctx context.Context, tokens ...string) error {
	f.herd = &herd{Count: f.size, Dialers: dialers, Servers: []string{f.address}, Tokens: tokens, TallyFile: f.bench.path("tally")}
	if err := f.herd.join(ctx); err != nil {
		return err
	}
	began := time.Now()
	if err := f.herd.connect(ctx, f.bench.spawn); err != nil {
		return err
	}
	f.connectTook = time.Since(began)
	return f.awaitDone(ctx, f.size)
}

// awaitDone waits for the receipts of so many attempts in all. A pool's status can be ahead of the last ones.
func (f *fleet) awaitDone(ctx context.Context, attempts int) error {
	return until(ctx, fmt.Sprintf("%d attempts are done", attempts), func() bool { return f.done.Load() >= int64(attempts) })
}

// rolled is what one rollout took, from the start of its apply.
type rolled struct {
	target       string
	took, toward time.Duration
}

// roll changes a file that needs a reboot, and waits until the pool is Updated.
func (f *fleet) roll(ctx context.Context) (rolled, error) {
	f.firstGrant.Store(0)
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
	if first == 0 || int(pool.GetUpdatedCount()) != f.size {
		return rolled{}, fmt.Errorf("the pool is Updated with %d of %d nodes", pool.GetUpdatedCount(), f.size)
	}
	return rolled{pool.GetTarget(), took, time.Unix(0, first).Sub(began)}, nil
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
