package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// dimension is one thing that a fleet can have more of. Its work returns the seconds of CPU that Lockstep's own processes spent.
type dimension struct {
	name string
	size int
	work func(ctx context.Context, b *bench, size int) (float64, error)
}

// eventsPerNode is what a node with full history has on record.
var eventsPerNode = keptAttempts * len(wholeUpdate)

var dimensions = []dimension{
	{"pools", 500, manyPools},
	{"configs", 200, manyConfigs},
	{"files", 500, manyFiles},
	{"nodes", 1000, manyNodes},
	{"events", 100 * eventsPerNode, manyEvents},
}

type scalingFigures struct {
	Growth []growthOf `json:"growth"`
}

type growthOf struct {
	What              string  `json:"what"`
	Size              int     `json:"size"`
	CPUSeconds        float64 `json:"cpuSeconds"`
	TenfoldCPUSeconds float64 `json:"tenfoldCpuSeconds"`
	Ratio             float64 `json:"ratio"`
}

func scaling(ctx context.Context, b *bench) (r scalingFigures, _ error) {
	for _, name := range b.only {
		i := slices.IndexFunc(dimensions, func(d dimension) bool { return d.name == name })
		if i < 0 {
			return r, fmt.Errorf("--only %q is not one of the defaults", name)
		}
		d := dimensions[i]
		size := max(d.size/b.shrink, 1)
		small, err := d.measure(ctx, b.options, size)
		if err != nil {
			return r, err
		}
		large, err := d.measure(ctx, b.options, 10*size)
		if err != nil {
			return r, err
		}
		r.Growth = append(r.Growth, growthOf{name, size, round(small), round(large), round(large / max(small, 0.01))})
	}
	return r, nil
}

// measure does the work on a server of its own.
func (d dimension) measure(ctx context.Context, o options, size int) (float64, error) {
	b, err := newBench(ctx, o)
	if err != nil {
		return 0, err
	}
	defer b.close()
	cpu, err := d.work(b.life, b, size)
	if err != nil {
		return 0, b.explain(fmt.Errorf("%d %s: %w", size, d.name, err))
	}
	return cpu, nil
}

// meter adds up the CPU of commands, and of processes from the moment that it first hears of them.
type meter struct {
	bench    *bench
	commands float64
	since    map[*process]float64
}

func newMeter(b *bench, processes ...*process) (*meter, error) {
	m := &meter{bench: b, since: map[*process]float64{}}
	for _, p := range processes {
		now, err := p.footprint()
		if err != nil {
			return nil, err
		}
		m.since[p] = now.cpuSeconds
	}
	return m, nil
}

// run runs a command, whose output must have a text at least so many times.
func (m *meter) run(ctx context.Context, text string, count int, args ...string) error {
	u, err := m.bench.cli(ctx, args...)
	m.commands += u.cpu.Seconds()
	if err == nil && bytes.Count(u.output, []byte(text)) < count {
		return fmt.Errorf("lockstep %v does not say %q %d times:\n%.2000s", args, text, count, u.output)
	}
	return err
}

// change plans and applies some documents, and waits for their rollout.
func (m *meter) change(ctx context.Context, documents string) error {
	file := m.bench.path("configs.yaml")
	if err := os.WriteFile(file, []byte(documents), 0o600); err != nil {
		return err
	}
	if err := m.run(ctx, "", 0, "plan", "-f", file); err != nil {
		return err
	}
	return m.run(ctx, "", 0, "apply", "-f", file, "--wait", "--timeout", patience.String())
}

func (m *meter) total() (float64, error) {
	sum := m.commands
	for p, before := range m.since {
		now, err := p.footprint()
		if err != nil {
			return 0, err
		}
		sum += now.cpuSeconds - before
	}
	return sum, nil
}

// manyPools makes pools that each have a config and a node, and then rolls one config out to all of them.
func manyPools(ctx context.Context, b *bench, size int) (float64, error) {
	s, err := b.newServer(ctx)
	if err != nil {
		return 0, err
	}
	m, err := newMeter(b, s.process)
	if err != nil {
		return 0, err
	}
	defer s.profile(ctx, fmt.Sprint("pools-", size), max(size/50, 1))()
	var documents strings.Builder
	for i := range size {
		documents.WriteString(ownPool(poolName(i)))
	}
	if err := m.change(ctx, documents.String()); err != nil {
		return 0, err
	}
	tokens := make([]string, size)
	for i := range tokens {
		token, err := s.api.Admin().CreateToken(ctx, &pb.CreateTokenRequest{Labels: map[string]string{"pool": poolName(i)}})
		if err != nil {
			return 0, err
		}
		tokens[i] = token.GetSecret()
	}
	b.nodes, b.maxUnavailable = size, "100%"
	f, err := b.emptyFleet(ctx, s)
	if err != nil {
		return 0, err
	}
	if err := f.populate(ctx, tokens...); err != nil {
		return 0, err
	}
	if err := m.change(ctx, config("rollout", 1)); err != nil {
		return 0, err
	}
	if err := f.awaitDone(ctx, 2*size); err != nil {
		return 0, err
	}
	if err := m.run(ctx, "1/1 updated", size, "status"); err != nil {
		return 0, err
	}
	return m.total()
}

// manyConfigs renders, plans and applies configs, and lists them.
func manyConfigs(ctx context.Context, b *bench, size int) (float64, error) {
	s, err := b.newServer(ctx)
	if err != nil {
		return 0, err
	}
	m, err := newMeter(b, s.process)
	if err != nil {
		return 0, err
	}
	if err := m.change(ctx, configs(size)); err != nil {
		return 0, err
	}
	if err := m.run(ctx, "path: /etc/bench/", size*filesPerConfig, "render", "-f", b.path("configs.yaml")); err != nil {
		return 0, err
	}
	if err := m.run(ctx, "config-", size, "get", "configs"); err != nil {
		return 0, err
	}
	return m.total()
}

// manyFiles has the real daemon, in a sandbox, write the files of ten configs, and then replace them all.
func manyFiles(ctx context.Context, b *bench, size int) (float64, error) {
	s, err := b.newServer(ctx)
	if err != nil {
		return 0, err
	}
	daemon, err := b.start("node.log", "lockstep-node", "run", "--server", s.address, "--token", s.token, "--name", "real", "--root", b.path("root"), "--sandbox")
	if err != nil {
		return 0, err
	}
	if err := until(ctx, "the node joins", func() bool { nodes, _ := s.api.Nodes(ctx, nil); return len(nodes) == 1 }); err != nil {
		return 0, err
	}
	m, err := newMeter(b, s.process, daemon)
	if err != nil {
		return 0, err
	}
	count := min(size, 10)
	for range 2 {
		var documents strings.Builder
		for i := range count {
			documents.WriteString(config(configName(i), size/count))
		}
		if err := m.change(ctx, documents.String()); err != nil {
			return 0, err
		}
	}
	if _, err := os.Stat(b.path(fmt.Sprintf("root/etc/bench/%s/%d", configName(count-1), size/count-1))); err != nil {
		return 0, err
	}
	return m.total()
}

// manyNodes plans a reboot update, rolls it out at 10%, and lists the nodes.
func manyNodes(ctx context.Context, b *bench, size int) (float64, error) {
	b.nodes, b.maxUnavailable = size, "10%"
	f, err := b.newFleet(ctx)
	if err != nil {
		return 0, err
	}
	m, err := newMeter(b, f.process)
	if err != nil {
		return 0, err
	}
	if err := m.change(ctx, config("rollout", 1)); err != nil {
		return 0, err
	}
	if err := f.awaitDone(ctx, 2*size); err != nil {
		return 0, err
	}
	if err := m.run(ctx, "Updated", size, "get", "nodes"); err != nil {
		return 0, err
	}
	return m.total()
}

// manyEvents lists the full history of as many nodes as it takes, on a server that has just started.
func manyEvents(ctx context.Context, b *bench, size int) (float64, error) {
	b.nodes, b.maxUnavailable = max(size/eventsPerNode, 1), "10%"
	f, err := b.newFleet(ctx)
	if err != nil {
		return 0, err
	}
	if _, err := f.roll(ctx); err != nil {
		return 0, err
	}
	if err := f.restartWithHistory(ctx, 1); err != nil {
		return 0, err
	}
	m, err := newMeter(b, f.process)
	if err != nil {
		return 0, err
	}
	if err := m.run(ctx, " node-", f.size*eventsPerNode, "get", "events"); err != nil {
		return 0, err
	}
	return m.total()
}
