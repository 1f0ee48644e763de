package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// process is a server or a daemon.
type process struct {
	proc procfs.Proc
	// stop ends it with SIGTERM, and waits.
	stop func()
}

// start runs one of the binaries until it is stopped, or the run ends. To exit before then is a fault.
func (b *bench) start(log, binary string, args ...string) (*process, error) {
	out, err := os.OpenFile(b.path(log), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	ctx, cancel := context.WithCancel(b.life)
	cmd := exec.CommandContext(ctx, filepath.Join(b.bin, binary), args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = out, out, time.Minute
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, err
	}
	exited := make(chan struct{})
	b.tasks.Go(func() {
		defer close(exited)
		if err := cmd.Wait(); ctx.Err() == nil {
			b.fail(errors.Join(fmt.Errorf("%s exited", binary), err))
		}
	})
	proc, err := procfs.NewProc(cmd.Process.Pid)
	return &process{proc: proc, stop: func() { cancel(); <-exited }}, err
}

// footprint is what a process has used so far.
type footprint struct {
	cpuSeconds float64
	// In MiB. The anonymous part leaves out the pages of mapped files: the binary, and etcd's database.
	rss, anonymous, peak float64
}

func (p *process) footprint() (footprint, error) {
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
