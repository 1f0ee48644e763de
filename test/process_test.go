package test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience is how long a test waits for a condition. It is reached only when something is wrong.
const patience = 2 * time.Minute

var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "lockstep-bin-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(binDir) }()
	m.Run()
}

// build compiles the binaries, with the race detector if the tests have it.
var build = sync.OnceValue(func() error {
	// go test reuses a cached result unless a file that the test looked at has changed.
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ".." && entry.Name()[0] == '.' {
			return fs.SkipDir
		}
		if err == nil && strings.HasSuffix(path, ".go") {
			_, err = os.Stat(path)
		}
		return err
	})
	if err != nil {
		return err
	}
	args := []string{"build", "-o", binDir + "/"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "../cmd/...")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
})

func command(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	must(t, build())
	cmd := exec.Command(filepath.Join(binDir, name), args...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "LOCKSTEP_CONFIG=", "LOCKSTEP_TOKEN=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

type result struct {
	stdout, stderr string
	code           int
}

func execute(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(t, cmd.Start())
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		if _, ok := errors.AsType[*exec.ExitError](err); !ok {
			t.Fatal(err)
		}
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// refused checks that a command exited 1 and said all of some things.
func (r result) refused(t *testing.T, says ...string) {
	t.Helper()
	if r.code != 1 {
		t.Fatalf("exit %d, want 1\n%s%s", r.code, r.stdout, r.stderr)
	}
	contains(t, r.stderr, says...)
}

// process is a server or a daemon that a test starts, stops and starts again.
type process struct {
	t      *testing.T
	binary string
	args   []string
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

func newProcess(t *testing.T, log, binary string, args ...string) *process {
	p := &process{t: t, binary: binary, args: args, log: log}
	t.Cleanup(func() {
		p.kill()
		said := read(log)
		if strings.Contains(said, "DATA RACE") || strings.Contains(said, "panic") {
			t.Errorf("%s raced or panicked", log)
		}
		if t.Failed() {
			t.Logf("%s:\n%s", filepath.Base(log), said[max(len(said)-6000, 0):])
		}
	})
	return p
}

func (p *process) start() {
	p.t.Helper()
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(p.t, err)
	cmd, exited := command(p.t, p.binary, p.args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	must(p.t, errors.Join(cmd.Start(), log.Close()))
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *process) kill() {
	if p.cmd != nil {
		p.signal(syscall.SIGKILL)
		<-p.exited
	}
}

// terminate checks that SIGTERM leads to exit 0 within a limit.
func (p *process) terminate(limit time.Duration) {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("%s still runs %s after SIGTERM", p.binary, limit)
	}
	equal(p.t, "exit code after SIGTERM", p.cmd.ProcessState.ExitCode(), 0)
}

func (p *process) awaitLog(says string) {
	p.t.Helper()
	eventually(p.t, p.binary+" logs "+says, func() bool { return strings.Contains(read(p.log), says) })
}

var hosts struct {
	sync.Mutex
	used int
}

// freeAddress returns a loopback address that stays free while a server is down: its host is used for nothing else.
func freeAddress(t *testing.T) string {
	hosts.Lock()
	hosts.used++
	host := fmt.Sprintf("127.%d.%d.%d", 1+os.Getpid()%250, hosts.used/250, 1+hosts.used%250)
	hosts.Unlock()
	l, err := net.Listen("tcp", host+":0")
	must(t, err)
	must(t, l.Close())
	return l.Addr().String()
}
