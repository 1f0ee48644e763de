package command

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/demo"
)

// maxDemoNodes keeps one process within a laptop's means.
const maxDemoNodes = 1000

func (a *app) demo() *cobra.Command {
	opts := demo.Options{Out: a.stdout, Screen: a.screen}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a rollout and a rollback on a fleet of sandboxes",
		Long: `Start a server and sandbox nodes in this one process, on loopback. The demo installs a service
with no reboot, rolls out a change that needs a reboot, and then rolls out a bad change that is
rolled back. It exits 1 if anything turns out differently from what it says.

It needs no privileges, and writes only to a temporary folder that it removes.`,
		Example: `  lockstep demo

  # Leave a larger fleet running, to try commands on
  lockstep demo --nodes 20 --keep`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.Nodes < 1 || opts.Nodes > maxDemoNodes {
				return usageError(fmt.Sprintf("--nodes must be from 1 to %d", maxDemoNodes))
			}
			// Neither a closed terminal nor a closed pipe may kill the process before it has removed its folder.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
			defer stop()
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			return demo.Run(ctx, opts)
		},
	}
	cmd.Flags().IntVar(&opts.Nodes, "nodes", 3, fmt.Sprintf("start `N` sandbox nodes, from 1 to %d", maxDemoNodes))
	cmd.Flags().BoolVar(&opts.Keep, "keep", false, "stay up afterwards, and print a live page's address and commands to try")
	noCompletion(cmd, "nodes")
	return cmd
}
