package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// patience bounds each wait. It is reached only when something is wrong.
const patience = 20 * time.Minute

// bench is one run: its folder, its processes and its goroutines.
type bench struct {
	options
	dir string
	// life ends when the run does, or when anything in the background finds a fault.
	life  context.Context
	fail  context.CancelCauseFunc
	tasks sync.WaitGroup
}

func newBench(ctx context.Context, o options) (*bench, error) {
	if min(o.nodes, o.configs, o.rollouts, o.shrink) < 1 || o.idle < 0 {
		return nil, errors.New("there is nothing to measure; give sizes of 1 or more, and no negative time")
	}
	if o.profile != "" {
		if err := os.MkdirAll(o.profile, 0o700); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp("", "lockstep-bench-")
	if err != nil {
		return nil, err
	}
	b := &bench{options: o, dir: dir}
	b.life, b.fail = context.WithCancelCause(ctx)
	if b.bin == "" {
		b.bin = b.path("bin")
		if err := build(ctx, b.bin, "cmd/..."); err != nil {
			b.close()
			return nil, err
		}
	}
	return b, nil
}

// build compiles some of this module's programs into a folder.
func build(ctx context.Context, dir, packages string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-o", dir+"/", "github.com/lockstep-fleet/lockstep/"+packages)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", packages, err, out)
	}
	return nil
}

// spawn runs a task until the run ends. To return before then is a fault.
func (b *bench) spawn(task func(context.Context) error) {
	b.tasks.Go(func() { b.fail(task(b.life)) })
}

func (b *bench) close() {
	b.fail(nil)
	b.tasks.Wait()
	_ = os.RemoveAll(b.dir)
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

// explain prefers a fault from the background to the cancellation that it caused, and adds the end of each log.
func (b *bench) explain(err error) error {
	err = cmp.Or(context.Cause(b.life), err)
	logs, _ := filepath.Glob(b.path("*.log"))
	for _, path := range logs {
		if log, _ := os.ReadFile(path); len(log) > 0 {
			err = fmt.Errorf("%w\n%s:\n%s", err, filepath.Base(path), log[max(len(log)-2000, 0):])
		}
	}
	return err
}

// usage is what one command took.
type usage struct {
	wall, cpu time.Duration
	output    []byte
}

// cli runs the lockstep command as the admin.
func (b *bench) cli(ctx context.Context, args ...string) (usage, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(b.bin, "lockstep"), args...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Env = &stdout, &stderr, append(os.Environ(), "LOCKSTEP_CONFIG="+b.path("data/admin.yaml"))
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return usage{}, fmt.Errorf("lockstep %v: %w: %s", args, err, &stderr)
	}
	return usage{time.Since(began), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), stdout.Bytes()}, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

func until(ctx context.Context, what string, holds func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up waiting until %s", what))
	defer cancel()
	for !holds() {
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
