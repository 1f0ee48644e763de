// Package tool runs other programs. It uses no shell, and leaves nothing running when its context ends.
package tool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

const (
	// grace is how long a program has between SIGTERM and SIGKILL. It is well within the daemon's own 2 s.
	grace = 700 * time.Millisecond
	// tailSize is how much of a failed program's output becomes the message.
	tailSize = 600
	// nobody is the id of the user, and of the group, that owns nothing.
	nobody = 65534
)

// Command is one run of one of the host's programs.
type Command struct {
	Name string
	Args []string
	// Stdin is for what must not show in the process list, such as a password hash.
	Stdin io.Reader
	// AsReader runs the program as nobody, with leave to read every file.
	AsReader bool
}

// Run runs a program that is found on the PATH, and returns its standard output.
func Run(ctx context.Context, name string, args ...string) ([]byte, error) {
	return Command{Name: name, Args: args}.Run(ctx)
}

// Run returns the standard output. Its error has the end of the standard error, and none of the arguments.
func (c Command) Run(ctx context.Context) ([]byte, error) {
	var stdout bytes.Buffer
	var stderr Tail
	cmd := exec.CommandContext(ctx, c.Name, c.Args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(Environment(), "LC_ALL=C.UTF-8"), c.Stdin, &stdout, &stderr
	if c.AsReader {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: []uintptr{unix.CAP_DAC_READ_SEARCH},
		}
	}
	err := Execute(ctx, cmd)
	if said := text.Line(string(stderr)); err != nil && said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", filepath.Base(c.Name), err)
	}
	return stdout.Bytes(), err
}

// Has says whether a program is on the PATH.
func Has(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// Environment is the daemon's, without what is for the daemon alone.
func Environment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"LOCKSTEP_TOKEN", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"}, name)
	})
}

// Execute runs a command that was made with ctx. When ctx ends, the command and all that it started are stopped.
func Execute(ctx context.Context, cmd *exec.Cmd) error {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = grace

	// The kernel sends Pdeathsig when the thread that started the child ends, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer progress.Awaiting(ctx)()
	err := cmd.Run()
	if ctx.Err() != nil && cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // The group may be gone already.
		return ctx.Err()
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil // It succeeded, and left something running that holds its output open.
	}
	return err
}

// Tail keeps the end of what is written to it.
type Tail []byte

func (t *Tail) Write(p []byte) (int, error) {
	*t = append(*t, p[max(len(p)-tailSize, 0):]...)
	*t = (*t)[max(len(*t)-tailSize, 0):]
	return len(p), nil
}
