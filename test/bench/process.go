package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// process is a server, a daemon, an etcd member or a herd.
type process struct {
	proc procfs.Proc
	// stop ends it with SIGTERM, and waits.
	stop func()
	// last is its footprint as it was killed.
	last atomic.Pointer[footprint]
}

// kill ends a process with SIGKILL.
func (p *process) kill() error {
	last, err := p.footprint()
	if err != nil {
		return err
	}
	p.last.Store(&last)
	return syscall.Kill(p.proc.PID, syscall.SIGKILL)
}

// start runs one of the binaries until it is stopped, or the run ends. To exit before then is a fault.
func (b *bench) start(log, binary string, args ...string) (*process, error) {
	return b.launch(log, filepath.Join(b.bin, binary), nil, args...)
}

// launch is start for any program, with more variables in its environment.
func (b *bench) launch(log, program string, env []string, args ...string) (*process, error) {
	out, err := os.OpenFile(b.path(log), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	ctx, cancel := context.WithCancel(b.life)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = out, out, time.Minute
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, err
	}
	exited := make(chan struct{})
	p := &process{stop: func() { cancel(); <-exited }}
	p.proc, err = procfs.NewProc(cmd.Process.Pid)
	b.tasks.Go(func() {
		defer close(exited)
		if err := cmd.Wait(); ctx.Err() == nil && p.last.Load() == nil {
			b.fail(errors.Join(fmt.Errorf("%s exited", filepath.Base(program)), err))
		}
	})
	return p, err
}

// footprint is what a process has used so far.
type footprint struct {
	cpuSeconds float64
	// In MiB. The anonymous part leaves out the pages of mapped files: the binary, and etcd's database.
	rss, anonymous, peak float64
}

func (p *process) footprint() (footprint, error) {
	if last := p.last.Load(); last != nil {
		return *last, nil
	}
	stat, err := p.proc.Stat()
	if err != nil {
		return footprint{}, err
	}
	status, err := p.proc.NewStatus()
	return footprint{stat.CPUTime(), mib(float64(status.VmRSS)), mib(float64(status.RssAnon)), mib(float64(status.VmHWM))}, err
}

// idle watches a process for a while, and returns its share of a core in percent, and its footprint afterwards.
func (p *process) idle(ctx context.Context, d time.Duration) (percent float64, after footprint, err error) {
	before, err := p.footprint()
	if err == nil {
		err = sleep(ctx, d)
	}
	if err == nil {
		after, err = p.footprint()
	}
	return round(100 * (after.cpuSeconds - before.cpuSeconds) / max(d, time.Millisecond).Seconds()), after, err
}

// ownCPU returns the seconds of CPU that this process, which plays the nodes, spends during some work. It profiles that
// too, if asked.
func (b *bench) ownCPU(name string, work func() error) (float64, error) {
	if b.profile != "" {
		out, err := os.Create(filepath.Join(b.profile, name+".profile"))
		if err != nil {
			return 0, err
		}
		defer func() { _ = out.Close() }()
		if err := pprof.StartCPUProfile(out); err != nil {
			return 0, err
		}
		defer pprof.StopCPUProfile()
	}
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	before, errBefore := self.Stat()
	err = work()
	after, errAfter := self.Stat()
	return after.CPUTime() - before.CPUTime(), errors.Join(errBefore, err, errAfter)
}
