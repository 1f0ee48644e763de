// Package nodecommand is the command line of lockstep-node: its commands, flags, help and exit codes.
package nodecommand

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/internal/version"
)

// stopWithin is how long the daemon may take to wind down. The journal makes it safe to stop anywhere, so even a write
// that hangs on a bad disk does not hold the exit up.
const stopWithin = 1500 * time.Millisecond

// gcPercent is low because the daemon has time to spare, and its memory is taken from workloads.
const gcPercent = 40

// failure is an error of the work itself. Every other is wrong usage.
type failure struct{ error }

// Main runs the process's command line, and returns its exit code.
func Main() int {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, func() { time.AfterFunc(stopWithin, func() { os.Exit(0) }) })
	cmd, err := Root().ExecuteContextC(ctx)
	stop()
	if err = cmp.Or(err, unknownTopic(cmd)); err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "lockstep-node:", text.Line(err.Error()))
	if errors.As(err, &failure{}) {
		return 1
	}
	fmt.Fprintf(os.Stderr, "Run `%s --help` for usage.\n", cmd.CommandPath())
	return 2
}

// unknownTopic makes help for a command that does not exist a mistake. Cobra shows its parent's, and succeeds.
func unknownTopic(cmd *cobra.Command) (err error) {
	args := cmd.Flags().Args()
	if cmd.Name() == "help" {
		cmd, args, err = cmd.Root().Find(args)
	}
	if err != nil || !cmd.HasSubCommands() {
		return err
	}
	return cobra.NoArgs(cmd, args)
}

// Root returns the tree of commands.
func Root() *cobra.Command {
	cmd := &cobra.Command{
		Use: "lockstep-node", Short: "Keep this machine on its pool's config",
		Version: version.String(), SilenceErrors: true, SilenceUsage: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("a command is needed, such as `run`") },
	}
	cmd.AddCommand(check(), install(), run(), status(), leave(), guard(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs, Example: "  lockstep-node version",
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintln(cmd.OutOrStdout(), "lockstep-node", version.String())
		},
	})
	return cmd
}

// settings are the flags that run and install share.
type settings struct {
	node.Config
	tokenFile, logLevel, logFormat string
}

func (s *settings) joinFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&s.Servers, "server", nil, "the servers' `HOST:PORT`, separated by commas (default: those last given)")
	flags.StringVar(&s.Token, "token", "", "the join `TOKEN`, for the first start (default $LOCKSTEP_TOKEN)")
	flags.StringVar(&s.tokenFile, "token-file", "", "read the join token from `FILE`")
	flags.StringVar(&s.Name, "name", "", "the node's `NAME` (default: the name that it joined under, or the host name)")
	flags.StringVar(&s.HooksDir, "hooks-dir", "", "the `DIR` of drain.d, pre-reboot.d, health.d and undrain.d (default /etc/lockstep/hooks under the root)")
	flags.StringVar(&s.logLevel, "log-level", "info", "least `LEVEL` to log: debug, info, warn or error")
	flags.StringVar(&s.logFormat, "log-format", "text", "`FORMAT` of the log: text or json")
	cmd.MarkFlagsMutuallyExclusive("token", "token-file")
}

func (s *settings) use(work func(node.Config) error) (err error) {
	if s.Logger, err = logger(s.logLevel, s.logFormat); err != nil {
		return err
	}
	slog.SetDefault(s.Logger)
	if s.Token, err = token(s.Token, s.tokenFile, s.Logger); err == nil {
		err = work(s.Config)
	}
	if err != nil {
		return failure{err}
	}
	return nil
}

func run() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use: "run", Short: "Run the daemon", Args: cobra.NoArgs,
		Long: "Run the daemon until SIGTERM. It joins the fleet on its first start, and from then on needs no token.\n\n" +
			"It changes and reboots the machine that it runs on; `lockstep-node install` has systemd run it. With --sandbox, files\n" +
			"are real, under --root, and a stand-in plays systemd, accounts, the boot loader and the OS.",
		Example: "  lockstep-node run --server 127.0.0.1:7443 --token \"$(lockstep token create)\" --name web-1 --root ./web-1 --sandbox\n" +
			"  lockstep-node run --root ./web-1 --sandbox    # every later start",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.use(func(cfg node.Config) error { return node.Run(cmd.Context(), cfg) })
		},
	}
	s.joinFlags(cmd)
	cmd.Flags().StringVar(&s.Root, "root", "", "the `DIR` that stands for the sandbox's /")
	cmd.Flags().BoolVar(&s.Sandbox, "sandbox", false, "let a stand-in play systemd, accounts, the boot loader and the OS")
	cmd.Flags().DurationVar(&s.SandboxRebootTime, "sandbox-reboot-time", 0, "keep the sandbox down for `DURATION` in a reboot")
	return cmd
}

func token(given, file string, log *slog.Logger) (string, error) {
	if file == "" {
		if given == "" {
			given = os.Getenv("LOCKSTEP_TOKEN")
		}
		return strings.TrimSpace(given), nil
	}
	data, err := os.ReadFile(file)
	if errors.Is(err, os.ErrNotExist) {
		// It is good practice to delete the file once the node has joined, and that must not stop the next start.
		log.Warn("there is no token file, which matters only if this machine has not joined yet", "path", file)
		return "", nil
	}
	if err != nil {
		return "", err
	}
	if given, err = pki.TokenText(data); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return given, nil
}

func logger(level, format string) (*slog.Logger, error) {
	var least slog.Level
	if least.UnmarshalText([]byte(level)) != nil {
		return nil, fmt.Errorf("--log-level is debug, info, warn or error, not %q", level)
	}
	switch options := (&slog.HandlerOptions{Level: least}); format {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return nil, fmt.Errorf("--log-format is text or json, not %q", format)
}
