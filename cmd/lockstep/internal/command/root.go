// Package command is the command line of lockstep: its commands, flags, help and exit codes. It reaches a server only
// through the SDK.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/internal/version"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// exitChanges is for plan --detailed-exitcode alone.
	exitChanges = 2
)

var errInterrupted = errors.New("interrupted")

// app is what all commands share.
type app struct {
	stdin  io.Reader
	stdout *checkedWriter
	stderr io.Writer
	// screen is set if results and progress both go to a terminal. A pager or tee would garble a redrawn view.
	screen *progress.Screen
	// terminal is set if results go to one.
	terminal *progress.Screen
	// exitCode is that of a command that succeeds.
	exitCode int
	// configFile is the value of --config.
	configFile string
	// strict is the value of --strict, and said holds the diagnostics that have been printed.
	strict bool
	said   map[string]bool
	// started says that the command line was accepted, so that a later error is not one of usage.
	started bool
	// helpErr is the mistake in a request for help, which cobra gives no way to return.
	helpErr error
}

// Main runs the process's command line, and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal kills the process, in case stopping hangs.
	context.AfterFunc(ctx, stop)

	a := &app{stdin: os.Stdin, stdout: &checkedWriter{w: os.Stdout}, stderr: os.Stderr}
	if a.terminal = progress.Detect(os.Stdout); a.terminal != nil {
		a.screen = progress.Detect(os.Stderr)
	}
	cmd, err := a.root().ExecuteContextC(ctx)
	if err = errors.Join(err, a.helpErr); err == nil && a.stdout.err != nil {
		a.started, err = true, fmt.Errorf("writing the result: %w", a.stdout.err)
	}
	if err == nil {
		return a.exitCode
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errInterrupted
	}
	fmt.Fprintln(a.stderr, "error:", text.Line(err.Error()))
	if _, usage := errors.AsType[usageError](err); usage || !a.started {
		fmt.Fprintf(a.stderr, "Run '%s --help' for usage and examples.\n", cmd.CommandPath())
		return usageCode(os.Args[1:])
	}
	return exitFailure
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "lockstep",
		Short: "Roll MachineConfigs out to a fleet of Linux machines",
		Long: `Lockstep changes the files, units, users, kernel arguments and OS image of a fleet of Linux
machines, a few machines at a time, and rolls back what turns out bad.

A config describes part of a machine. A node is a machine that has joined the fleet, and a pool
is a group of nodes that get the same configs. The merge of a pool's configs is a rendered
config, and the one that its nodes should run is the pool's target. A slot is one node's
permission to be out of service. Each change to configs or pools makes a numbered revision.`,
		Example: `  # See it work, with nothing to set up
  lockstep demo

  # Roll a change out to a fleet
  export LOCKSTEP_CONFIG=/var/lib/lockstep-server/admin.yaml
  lockstep apply -f chrony.yaml --wait`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetVersionTemplate("lockstep {{.Version}}\n")
	root.Flags().Bool("version", false, "print this binary's version")
	root.PersistentFlags().StringVar(&a.configFile, "config", "", "client config `FILE`, such as a server's admin.yaml (default $LOCKSTEP_CONFIG)")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Start", a.demo(), a.server(), a.backup(), a.ca())
	section("Change a fleet", a.plan(), a.apply(), a.delete(), a.rollout(), a.secret())
	section("Look at a fleet", a.status(), a.get(), a.ui(), a.supportBundle())
	section("Manage machines", a.node(), a.token())
	section("Manage people", a.user(), a.key(), a.notify(), a.audit())
	section("Work on files, with no server", a.render(), a.validate(), a.schema())
	root.AddCommand(a.version())
	addCompletion(root)
	a.addHelp(root)
	a.enforceUsage(root)
	return root
}

// say prints one line of the result.
func (a *app) say(line string) { fmt.Fprintln(a.stdout, text.Line(line)) }

// note prints one line that is not part of the result.
func (a *app) note(line string) { fmt.Fprintln(a.stderr, text.Line(line)) }

func (a *app) warn(line string) { a.note("warning: " + line) }

// checkedWriter remembers a failed write, so that a full disk does not pass for success.
type checkedWriter struct {
	w   io.Writer
	err error
}

func (c *checkedWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	if err != nil {
		c.err = err
	}
	return n, err
}
