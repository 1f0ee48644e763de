package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

// repeats is how often a command is timed.
const repeats = 11

type listFigures struct {
	Nodes int `json:"nodes"`
	// Each is the whole command: the process, its TLS handshake, the call and the printing.
	Status        latency           `json:"statusMs"`
	GetNodes      latency           `json:"getNodesMs"`
	GetNode       latency           `json:"getNodeMs"`
	StatusRolling latency           `json:"statusRollingMs"`
	FullHistory   []longListFigures `json:"fullHistory"`
}

func lists(ctx context.Context, b *bench) (r listFigures, _ error) {
	f, err := b.newFleet(ctx)
	if err != nil {
		return r, err
	}
	r.Nodes = f.size
	var took samples
	failures, err := f.poll(ctx, &took, func(ctx context.Context) error { _, err := f.roll(ctx); return err })
	if r.StatusRolling = took.drain(); err != nil {
		return r, err
	}
	if failures > 0 {
		return r, fmt.Errorf("lockstep status failed %d times during the rollout", failures)
	}
	for _, c := range []struct {
		into  *latency
		args  []string
		word  string
		count int
	}{
		{&r.Status, []string{"status"}, fmt.Sprintf("%d/%[1]d", f.size), 1},
		{&r.GetNodes, []string{"get", "nodes"}, "node-", f.size},
		{&r.GetNode, []string{"get", "nodes", "node-000000"}, "node-000000", 1},
	} {
		for range repeats {
			u, err := b.cli(ctx, c.args...)
			if err != nil {
				return r, err
			}
			if bytes.Count(u.output, []byte(c.word)) < c.count {
				return r, fmt.Errorf("lockstep %v does not say %q %d times:\n%.2000s", c.args, c.word, c.count, u.output)
			}
			took.add(u.wall)
		}
		*c.into = took.drain()
	}
	r.FullHistory, err = f.longLists(ctx)
	return r, err
}

// poll runs lockstep status twice a second for as long as some work takes, and counts how often it fails.
func (f *fleet) poll(ctx context.Context, took *samples, work func(context.Context) error) (failures int, _ error) {
	working, done := context.WithCancel(ctx)
	var worker errgroup.Group
	worker.Go(func() error { defer done(); return work(ctx) })
	for again := true; again; again = sleep(working, 500*time.Millisecond) == nil {
		if wall, err := f.bench.timeStatus(ctx); err != nil {
			failures++
		} else {
			took.add(wall)
		}
	}
	return failures, worker.Wait()
}

// timeStatus lets a shell hold the stopwatch, since this process may be seconds behind with its nodes.
func (b *bench) timeStatus(ctx context.Context) (time.Duration, error) {
	const script = `began=$(date +%s%N) && "$@" >/dev/null && echo $(($(date +%s%N) - began))ns`
	out, err := exec.CommandContext(ctx, "sh", "-c", script, "sh", filepath.Join(b.bin, "lockstep"), "status", "--config", b.path("data/admin.yaml")).Output()
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(string(bytes.TrimSpace(out)))
}

type reconnectFigures struct {
	Nodes          int     `json:"nodes"`
	ConnectSeconds float64 `json:"connectSeconds"`
	StopSeconds    float64 `json:"stopSeconds"`
	// These two run from the start of the new process.
	ServingSeconds   float64 `json:"servingSeconds"`
	ReconnectSeconds float64 `json:"reconnectSeconds"`
	Status           latency `json:"statusMs"`
	StatusFailures   int     `json:"statusFailures"`
	ServerPeakRSSMiB float64 `json:"serverPeakRssMiB"`
}

func reconnect(ctx context.Context, b *bench) (r reconnectFigures, _ error) {
	f, err := b.newFleet(ctx)
	if err != nil {
		return r, err
	}
	f.mayLoseSessions.Store(true)
	began := time.Now()
	f.stop()
	r = reconnectFigures{Nodes: f.size, ConnectSeconds: seconds(f.connectTook), StopSeconds: seconds(time.Since(began))}
	began = time.Now()
	if err := f.start(); err != nil {
		return r, err
	}
	if err := until(ctx, "the server serves", func() bool { _, err := f.get(ctx, "/readyz"); return err == nil }); err != nil {
		return r, err
	}
	r.ServingSeconds = seconds(time.Since(began))
	defer f.profile(ctx, "reconnect", max(b.nodes/1000, 1))()
	var took samples
	r.StatusFailures, err = f.poll(ctx, &took, func(ctx context.Context) error {
		defer func() { r.ReconnectSeconds = seconds(time.Since(began)) }()
		return until(ctx, "every node is back", func() bool { return f.returned.Load() >= int64(f.size) })
	})
	if r.Status = took.drain(); err != nil {
		return r, err
	}
	u, err := b.cli(ctx, "get", "nodes", "-o", "json")
	if err != nil {
		return r, err
	}
	if connected := bytes.Count(u.output, []byte(`"connected": true`)); connected != f.size {
		return r, fmt.Errorf("the server has %d of %d nodes connected", connected, f.size)
	}
	after, err := f.footprint()
	r.ServerPeakRSSMiB = after.peak
	return r, err
}
