package main

import (
	"context"
	"fmt"
	"os"
)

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
