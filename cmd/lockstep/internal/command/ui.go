package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/ui"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) ui() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Follow the fleet in a browser",
		Long: `Serve a live page of the pools, nodes and revisions on loopback, and print its address.
The page acts with your credentials, so keep that address to yourself.`,
		Example: `  lockstep ui

  # On another machine: run it there, and open its address here
  ssh -t -L 8080:127.0.0.1:8080 admin-host lockstep ui --listen 127.0.0.1:8080`,
		Args: arguments,
		PreRunE: func(*cobra.Command, []string) error {
			if _, err := ui.ParseAddress(listen); err != nil {
				return usageError("--listen: " + err.Error())
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, f *fleet, _ []string) error {
			// The page outlasts a server that goes away, so this call is what finds a wrong address.
			var caller *pb.GetCallerResponse
			err := f.within(ctx, callTimeout, func(ctx context.Context) (err error) {
				caller, err = f.Admin().GetCaller(ctx, &pb.GetCallerRequest{})
				return err
			})
			if err != nil {
				return err
			}
			page, err := ui.Listen(listen, f.Client)
			if err != nil {
				return err
			}
			a.say(page.URL())
			a.note("Open this address in a browser, where it acts as " + caller.GetName() + ". Press Ctrl-C to stop.")
			return page.Serve(ctx)
		}),
	}
	cmd.Flags().StringVar(&listen, "listen", ui.DefaultListen, "serve on this loopback `HOST:PORT`; port 0 is any that is free")
	noCompletion(cmd, "listen")
	return cmd
}
