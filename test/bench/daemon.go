package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// rescanTakes is how long the daemon takes to look at every path once, whatever inotify says. It spreads that evenly.
	rescanTakes = 5 * time.Minute
	// newFilesSettle is how long the daemon goes on reading the files that an update has written.
	newFilesSettle = 3 * time.Second
	// maxDrifts is how many files are edited, one after the other.
	maxDrifts = 20
)

type daemonFigures struct {
	Files            int     `json:"files"`
	IdleRSSMiB       float64 `json:"idleRssMiB"`
	IdleAnonymousMiB float64 `json:"idleAnonymousMiB"`
	PeakRSSMiB       float64 `json:"peakRssMiB"`
	IdleCPUPercent   float64 `json:"idleCpuPercent"`
	// Drift runs from the edit of a file until the server shows it.
	Drift latency `json:"driftMs"`
}

// daemon has the real daemon take an update, watches it at rest, and then edits its files.
func daemon(ctx context.Context, b *bench) (r daemonFigures, _ error) {
	s, err := b.newServer(ctx)
	if err != nil {
		return r, err
	}
	p, err := b.start("node.log", "lockstep-node", "run", "--server", s.address, "--token", s.token, "--name", "real", "--root", b.path("root"), "--sandbox")
	if err != nil {
		return r, err
	}
	if err := until(ctx, "the node joins", func() bool { nodes, _ := s.api.Nodes(ctx, nil); return len(nodes) == 1 }); err != nil {
		return r, err
	}
	if _, err := b.apply(ctx, configs(b.configs), "--wait", "--timeout", patience.String()); err != nil {
		return r, err
	}
	if err := sleep(ctx, newFilesSettle); err != nil {
		return r, err
	}
	percent, after, err := p.idle(ctx, b.idle)
	if err != nil {
		return r, err
	}
	drift, err := b.timeDrift(ctx, s)
	return daemonFigures{b.configs * filesPerConfig, after.rss, after.anonymous, after.peak, percent, drift}, err
}

// timeDrift edits a file of each of some configs, and waits until the node reports exactly the files that have been edited.
func (b *bench) timeDrift(ctx context.Context, s *server) (latency, error) {
	var took samples
	var edited []string
	for i := range min(b.configs, maxDrifts) {
		// Without a pause, each edit would come just after one of the daemon's looks.
		if err := sleep(ctx, rand.N(time.Second)); err != nil {
			return latency{}, err
		}
		path := fmt.Sprintf("/etc/bench/%s/0", configName(b.configs-1-i))
		edited = slices.Insert(edited, 0, path)
		began := time.Now()
		if err := os.Truncate(b.path("root"+path), 1); err != nil {
			return latency{}, err
		}
		err := until(ctx, "the node reports drift in "+path, func() bool {
			nodes, _ := s.api.Nodes(ctx, &pb.ListNodesRequest{Name: "real"})
			return len(nodes) == 1 && slices.Equal(nodes[0].GetDrifted(), edited)
		})
		if err != nil {
			return latency{}, err
		}
		took.add(time.Since(began))
	}
	return took.drain(), nil
}
