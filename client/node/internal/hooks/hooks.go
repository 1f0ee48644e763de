// Package hooks runs the operator's own programs at the steps of an update. It uses no shell.
package hooks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// Kind is a step that has hooks, and the name of their directory.
type Kind string

// The kinds.
const (
	Drain     Kind = "drain.d"
	PreReboot Kind = "pre-reboot.d"
	Health    Kind = "health.d"
	Undrain   Kind = "undrain.d"
)

// ErrCannotRun means that a hook did not start, and so says nothing about the machine.
var ErrCannotRun = errors.New("cannot be run")

// ErrNotNow is what a drain hook says by exiting with notNow, which is EX_TEMPFAIL.
var ErrNotNow = errors.New("not now")

const notNow = 75

// leftovers are the endings of files that editors and package managers leave beside a hook.
var leftovers = []string{"~", ".bak", ".orig", ".swp", ".disabled", ".rpmnew", ".rpmsave", ".rpmorig", ".dpkg-old", ".dpkg-new", ".dpkg-dist"}

func leftover(name string) bool {
	return name[0] == '.' || slices.ContainsFunc(leftovers, func(end string) bool { return strings.HasSuffix(name, end) })
}

// Runner runs the hooks of one attempt.
type Runner struct {
	Dir                  string
	Node, Root, From, To string
	Log                  *slog.Logger
}

// List returns the names of a kind's hooks, in the order in which they run.
func (r Runner) List(kind Kind) ([]string, error) {
	dir := filepath.Join(r.Dir, string(kind))
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("listing hooks: %w", err)
	}
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if leftover(name) {
			continue
		}
		// One that cannot be examined, such as a dangling link, is kept, so that it fails in plain sight.
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && (info.IsDir() || info.Mode()&0o111 == 0) {
			r.Log.Warn("skipping a hook that is not executable; `chmod +x` it to have it run", "path", filepath.Join(dir, name))
			continue
		}
		names = append(names, name)
	}
	return names, nil
}

// IsAt says whether a hook is at a path of the machine's.
func (r Runner) IsAt(kind Kind, name, path string) bool {
	return !leftover(name) && filepath.Join(r.Root, path) == filepath.Join(r.Dir, string(kind), name)
}

// Run runs one hook. When ctx ends, the hook and all that it started are stopped.
func (r Runner) Run(ctx context.Context, kind Kind, name string) error {
	return r.RunFile(ctx, kind, name, filepath.Join(r.Dir, string(kind), name))
}

// RunFile is Run for a hook whose program is elsewhere.
func (r Runner) RunFile(ctx context.Context, kind Kind, name, path string) error {
	var output tool.Tail
	err := r.execute(ctx, path, &output)
	// A child that was forked while the hook's file was being written holds it open for an instant.
	for tries := 0; errors.Is(err, syscall.ETXTBSY) && tries < 10; tries++ {
		time.Sleep(10 * time.Millisecond)
		err = r.execute(ctx, path, &output)
	}
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = errors.New("stopped before it finished")
	case errors.Is(err, syscall.ENOEXEC):
		err = fmt.Errorf("%w; start it with a line such as #!/bin/sh, with nothing before it", ErrCannotRun)
	case errors.Is(err, syscall.ENOENT):
		err = fmt.Errorf("%w; check that the interpreter in its #! line exists, and that its lines do not end in CRLF", ErrCannotRun)
	case !exited:
		err = fmt.Errorf("%w: %w", ErrCannotRun, err)
	case kind == Drain && exit.ExitCode() == notNow:
		err = ErrNotNow
	}
	if said := text.Line(string(output)); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return failure{string(kind) + "/" + text.Line(name), err}
}

func (r Runner) execute(ctx context.Context, path string, output *tool.Tail) error {
	cmd := exec.CommandContext(ctx, path)
	cmd.Env = append(tool.Environment(), "LOCKSTEP_NODE="+r.Node, "LOCKSTEP_ROOT="+r.Root, "LOCKSTEP_FROM="+r.From, "LOCKSTEP_TO="+r.To)
	cmd.Stdout, cmd.Stderr = output, output
	return tool.Execute(ctx, cmd)
}

type failure struct {
	hook string
	err  error
}

func (f failure) Error() string { return f.hook + ": " + f.err.Error() }
func (f failure) Unwrap() error { return f.err }

// Behind returns the hook that an error comes from, or "". Unlike the error's words, that holds nothing which was printed.
func Behind(err error) string {
	f, _ := errors.AsType[failure](err)
	return f.hook
}
