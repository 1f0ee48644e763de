package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"time"
)

type renderFigures struct {
	Configs           int     `json:"configs"`
	CPUSeconds        float64 `json:"cpuSeconds"`
	TenfoldCPUSeconds float64 `json:"tenfoldCpuSeconds"`
	Ratio             float64 `json:"ratio"`
}

func render(ctx context.Context, b *bench) (renderFigures, error) {
	var cpu []time.Duration
	for _, count := range []int{b.configs, 10 * b.configs} {
		if err := os.WriteFile(b.path("configs.yaml"), []byte(configs(count)), 0o600); err != nil {
			return renderFigures{}, err
		}
		u, err := b.cli(ctx, "render", "-f", b.path("configs.yaml"))
		if err != nil {
			return renderFigures{}, err
		}
		if files := bytes.Count(u.output, []byte("path: /etc/bench/")); files != count*filesPerConfig {
			return renderFigures{}, fmt.Errorf("%d configs gave %d files", count, files)
		}
		cpu = append(cpu, u.cpu)
	}
	return renderFigures{b.configs, seconds(cpu[0]), seconds(cpu[1]), round(cpu[1].Seconds() / cpu[0].Seconds())}, nil
}

type applyFigures struct {
	Configs    int     `json:"configs"`
	AllSeconds float64 `json:"allSeconds"`
	// One is the whole lockstep apply command, for one changed config.
	One latency `json:"oneMs"`
}

func smallApply(ctx context.Context, b *bench) (r applyFigures, _ error) {
	s, err := b.newServer(ctx)
	if err != nil {
		return r, err
	}
	u, err := b.apply(ctx, configs(b.configs))
	if err != nil {
		return r, err
	}
	r = applyFigures{Configs: b.configs, AllSeconds: seconds(u.wall)}
	var took samples
	targets := map[string]bool{}
	for i := range repeats {
		if u, err = b.apply(ctx, config(configName(i%b.configs), filesPerConfig)); err != nil {
			return r, err
		}
		took.add(u.wall)
		pool, err := s.settle(ctx)
		if err != nil {
			return r, err
		}
		targets[pool.GetTarget()] = true
	}
	if r.One = took.drain(); len(targets) != repeats {
		return r, fmt.Errorf("%d changes gave %d targets", repeats, len(targets))
	}
	return r, nil
}

func (b *bench) apply(ctx context.Context, text string, flags ...string) (usage, error) {
	if err := os.WriteFile(b.path("configs.yaml"), []byte(text), 0o600); err != nil {
		return usage{}, err
	}
	return b.cli(ctx, append([]string{"apply", "-f", b.path("configs.yaml")}, flags...)...)
}
