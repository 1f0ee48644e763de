package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// dialers is how many nodes join or first connect at once, as in the floor.
const dialers = 64

// herdVariable holds a herd as JSON. With it set, this program plays that herd and does nothing else.
const herdVariable = "LOCKSTEP_BENCH_HERD"

// herd is the simulated nodes of one process.
type herd struct {
	// First and Count choose the nodes' numbers, and Dialers is the herd's share of the dialers.
	First, Count, Dialers int
	// Node i is given server i modulo their number, and learns of the others.
	Servers []string
	// Node i joins with token i modulo their number.
	Tokens    []string
	TallyFile string

	tally    *tally
	receipts samples
	nodes    []*node
}

// join gives each node its certificate.
func (h *herd) join(ctx context.Context) (err error) {
	if h.tally, err = openTally(h.TallyFile); err != nil {
		return err
	}
	h.nodes = make([]*node, h.Count)
	return h.each(ctx, func(ctx context.Context, i int) error {
		number := h.First + i
		n := &node{herd: h, name: nodeName(number)}
		n.hello = &pb.Hello{Process: rand.Text(), BootId: rand.Text(), Version: "bench", Facts: factsOf(number)}
		h.nodes[i] = n
		_, key, err := pki.NewKey()
		if err != nil {
			return err
		}
		given := client.Config{Servers: []string{h.Servers[number%len(h.Servers)]}, Key: string(key)}
		return h.insist(ctx, func() (err error) {
			n.config, err = client.Join(ctx, given, n.name, h.Tokens[number%len(h.Tokens)])
			return err
		})
	})
}

// insist repeats a call while it finds no server that can serve, if this run allows for that.
func (h *herd) insist(ctx context.Context, call func() error) error {
	for {
		if err := call(); status.Code(err) != codes.Unavailable || !h.tally.mayLoseSessions.Load() {
			return err
		}
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// connect opens each node's first session. Spawn starts a goroutine whose error is a fault.
func (h *herd) connect(ctx context.Context, spawn func(func(context.Context) error)) error {
	err := h.each(ctx, func(ctx context.Context, i int) error {
		return h.insist(ctx, func() error { return h.nodes[i].connect(ctx) })
	})
	for _, n := range slices.DeleteFunc(h.nodes, func(n *node) bool { return n.session == nil }) {
		spawn(func(ctx context.Context) error { return fmt.Errorf("%s: %w", n.name, n.run(ctx)) })
	}
	return err
}

func (h *herd) each(ctx context.Context, work func(context.Context, int) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(h.Dialers)
	for i := 0; i < h.Count && ctx.Err() == nil; i++ {
		workers.Go(func() error { return work(ctx, i) })
	}
	return workers.Wait()
}

// startHerd plays a herd in a process of its own, since each node takes an open file.
func (b *bench) startHerd(h *herd) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	// Real nodes take no CPU from the servers and etcd.
	return b.launch("nodes.log", "nice", []string{herdVariable + "=" + string(text)}, "-n", "5", self)
}

// playHerd is the whole life of a process that startHerd started. In any other process it returns at once.
func playHerd() {
	text := os.Getenv(herdVariable)
	if text == "" {
		return
	}
	check := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	ctx, h := context.Background(), &herd{}
	check(json.Unmarshal([]byte(text), h))
	check(h.join(ctx))
	check(h.connect(ctx, func(run func(context.Context) error) { go func() { check(run(ctx)) }() }))
	select {} // SIGTERM ends the process.
}
