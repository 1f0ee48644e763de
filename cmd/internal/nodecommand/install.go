package nodecommand

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/internal/version"
)

func install() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use: "install", Short: "Join a fleet, and run the daemon under systemd from now on", Args: cobra.NoArgs,
		Long: "Join this machine to a fleet, copy this program to /usr/local/bin unless it is under /usr already, and write, enable and\n" +
			"start lockstep-node.service. The token is not stored. On a machine that has joined, it upgrades the daemon.\n" +
			"It first looks at the machine as `check` does, prints what is missing, and refuses one that cannot be managed at all.",
		Example: "  sudo ./lockstep-node install --server lockstep.example.com:7443 --token-file token",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.use(func(cfg node.Config) error {
				if found, err := node.Check(cmd.Context(), cfg); err == nil { // Install says what is fatal, and why it cannot check.
					if err := printLimits(cmd.ErrOrStderr(), found); err != nil {
						return err
					}
				}
				name, err := node.Install(cmd.Context(), cfg)
				if err == nil {
					fmt.Fprintf(cmd.OutOrStdout(), "%s has joined, and runs lockstep-node %s. `lockstep-node status` tells where it stands.\n", text.Line(name), version.String())
				}
				return err
			})
		},
	}
	s.joinFlags(cmd)
	return cmd
}

func leave() *cobra.Command {
	var cfg node.Config
	cmd := &cobra.Command{
		Use: "leave", Short: "Take this machine out of management", Args: cobra.NoArgs,
		Long: "Stop the daemon, and remove its units and the node's identity. Files, units and accounts stay as they are.\n" +
			"It refuses while an update is under way.",
		Example: "  sudo lockstep-node leave\n  lockstep-node leave --root ./web-1",
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg.Sandbox = cfg.Sandbox || cfg.Root != "" && cfg.Root != "/"
			name, err := node.Leave(cmd.Context(), cfg)
			if err != nil {
				return failure{err}
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%[1]s has left. Until you run `lockstep node delete %[1]s`, its pool counts it as offline.\n", text.Line(name))
			return nil
		},
	}
	cmd.Flags().StringVar(&cfg.Root, "root", "", "the `DIR` of a sandbox, whose daemon must be stopped")
	cmd.Flags().BoolVar(&cfg.Sandbox, "sandbox", false, "implied by --root")
	return cmd
}

func guard() *cobra.Command {
	return &cobra.Command{
		Use: "guard boot|shutdown|timer", Short: "Look after an update from outside the daemon", Args: cobra.ExactArgs(1), Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			s := settings{logLevel: "info", logFormat: "text"}
			return s.use(func(cfg node.Config) error { return node.Guard(cmd.Context(), cfg, args[0]) })
		},
	}
}
