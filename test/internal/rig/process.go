package rig

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Command prepares a run of one of the built binaries.
func Command(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	Must(t, Build())
	cmd := exec.Command(filepath.Join(binDir, name), args...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "LOCKSTEP_CONFIG=", "LOCKSTEP_TOKEN=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Result is what a command left behind.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Execute runs a command to its end.
func Execute(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	Must(t, cmd.Start())
	defer time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		if _, ok := errors.AsType[*exec.ExitError](err); !ok {
			t.Fatal(err)
		}
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Refused checks that a command exited 1 and said all of some things.
func (r Result) Refused(t testing.TB, says ...string) {
	t.Helper()
	if r.Code != 1 {
		t.Fatalf("exit %d, want 1\n%s%s", r.Code, r.Stdout, r.Stderr)
	}
	Contains(t, r.Stderr, says...)
}

// Process is a server or a daemon that a test starts, stops and starts again.
type Process struct {
	t      testing.TB
	Binary string
	Args   []string
	Log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// NewProcess prepares a process, whose log is shown if the test fails.
func NewProcess(t testing.TB, log, binary string, args ...string) *Process {
	p := &Process{t: t, Binary: binary, Args: args, Log: log}
	t.Cleanup(func() {
		p.Kill()
		said := Read(log)
		if strings.Contains(said, "DATA RACE") || strings.Contains(said, "panic") {
			t.Errorf("%s raced or panicked", log)
		}
		if t.Failed() {
			t.Logf("%s:\n%s", filepath.Base(log), said[max(len(said)-6000, 0):])
		}
	})
	return p
}

// Start starts the process, which appends to its log.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.OpenFile(p.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(p.t, err)
	cmd, exited := Command(p.t, p.Binary, p.Args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	Must(p.t, errors.Join(cmd.Start(), log.Close()))
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
}

// Signal sends a signal.
func (p *Process) Signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// Freeze stops the process without ending it.
func (p *Process) Freeze() (thaw func()) {
	p.Signal(syscall.SIGSTOP)
	return func() { p.Signal(syscall.SIGCONT) }
}

// Exited says whether a process that was started has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Kill ends the process at once, if it runs.
func (p *Process) Kill() {
	if p.cmd != nil {
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}

// Terminate checks that SIGTERM leads to exit 0 within a limit.
func (p *Process) Terminate(limit time.Duration) {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("%s still runs %s after SIGTERM", p.Binary, limit)
	}
	Equal(p.t, "exit code after SIGTERM", p.cmd.ProcessState.ExitCode(), 0)
}

// AwaitLog waits until the log says something.
func (p *Process) AwaitLog(says string) {
	p.t.Helper()
	Eventually(p.t, p.Binary+" logs "+says, func() bool { return strings.Contains(Read(p.Log), says) })
}
