package main

import (
	"context"
	"time"
)

type rolloutFigures struct {
	Nodes            int     `json:"nodes"`
	MaxUnavailable   int64   `json:"maxUnavailable"`
	MostUnavailable  int64   `json:"mostUnavailable"`
	Expanded         int64   `json:"expanded"`
	ConnectSeconds   float64 `json:"connectSeconds"`
	RolloutSeconds   float64 `json:"rolloutSeconds"`
	FirstNodeSeconds float64 `json:"firstNodeSeconds"`
	ServerCPUSeconds float64 `json:"serverCpuSeconds"`
	NodesCPUSeconds  float64 `json:"nodesCpuSeconds"`
	ServerPeakRSSMiB float64 `json:"serverPeakRssMiB"`
	Acknowledgements latency `json:"acknowledgementMs"`
	IdleSeconds      float64 `json:"idleSeconds"`
	IdleWrites       float64 `json:"idleWrites"`
	IdleCPUPercent   float64 `json:"idleCpuPercent"`
}

// restTime lets the leader note that the rollout is complete, which is its last write.
const restTime = time.Second

func rollout(ctx context.Context, b *bench) (r rolloutFigures, _ error) {
	f, err := b.newFleet(ctx)
	if err != nil {
		return r, err
	}
	before, err := f.footprint()
	if err != nil {
		return r, err
	}
	profiled := f.profile(ctx, "rollout", max(b.nodes/500, 1))
	f.herd.receipts.drain()
	var done rolled
	own, err := b.ownCPU("nodes", func() (err error) { done, err = f.roll(ctx); return err })
	if err != nil {
		return r, err
	}
	after, err := f.footprint()
	if err != nil {
		return r, err
	}
	r = rolloutFigures{
		Nodes: f.size, MaxUnavailable: f.limit.Load(), MostUnavailable: f.mostOut.Load(), ConnectSeconds: seconds(f.connectTook),
		Expanded:       f.expanded.Load(),
		RolloutSeconds: seconds(done.took), FirstNodeSeconds: seconds(done.toward), Acknowledgements: f.herd.receipts.drain(),
		ServerCPUSeconds: round(after.cpuSeconds - before.cpuSeconds), NodesCPUSeconds: round(own), IdleSeconds: seconds(b.idle),
	}
	if profiled(); sleep(ctx, restTime) != nil {
		return r, ctx.Err()
	}

	const revision = "lockstep_store_revision"
	first, err := f.gauge(ctx, revision)
	if err != nil {
		return r, err
	}
	defer f.profile(ctx, "idle", max(int(b.idle.Seconds()), 1))()
	if r.IdleCPUPercent, after, err = f.idle(ctx, b.idle); err != nil {
		return r, err
	}
	last, err := f.gauge(ctx, revision)
	if err != nil {
		return r, err
	}
	r.IdleWrites, r.ServerPeakRSSMiB = last-first, after.peak
	return r, f.checkEvents(ctx, done.target)
}

type growthFigures struct {
	Nodes  int           `json:"nodes"`
	Points []growthPoint `json:"points"`
}

// growthPoint has the most of each figure since the point before, as compaction and garbage collection make both swing.
type growthPoint struct {
	Rollouts     int     `json:"rollouts"`
	Seconds      float64 `json:"seconds"`
	EtcdUsedMiB  float64 `json:"etcdUsedMiB"`
	ServerRSSMiB float64 `json:"serverRssMiB"`
}

func growth(ctx context.Context, b *bench) (r growthFigures, _ error) {
	f, err := b.newFleet(ctx)
	if err != nil {
		return r, err
	}
	r.Nodes = f.size
	var point growthPoint
	var done rolled
	for i, began := 1, time.Now(); i <= b.rollouts; i++ {
		if done, err = f.roll(ctx); err != nil {
			return r, err
		}
		f.herd.receipts.drain()
		used, err := f.gauge(ctx, "lockstep_store_used_bytes")
		if err != nil {
			return r, err
		}
		now, err := f.footprint()
		if err != nil {
			return r, err
		}
		point = growthPoint{i, seconds(time.Since(began)), max(point.EtcdUsedMiB, mib(used)), max(point.ServerRSSMiB, now.rss)}
		if i%max(b.rollouts/8, 1) == 0 || i == b.rollouts {
			r.Points, point = append(r.Points, point), growthPoint{}
		}
	}
	return r, f.checkEvents(ctx, done.target)
}
