package command

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) delete() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete",
		Short: "Delete a config or a pool",
		Example: `  lockstep delete config 50-chrony --wait
  lockstep delete pool infra`,
	}
	cmd.AddCommand(a.deleteConfig(), a.deletePool())
	return cmd
}

func (a *app) deleteConfig() *cobra.Command {
	var how revising
	cmd := &cobra.Command{
		Use:     "config NAME",
		Aliases: []string{"configs", "mc"},
		Short:   "Delete a config, and take it off its nodes",
		Long: `Make a revision without the config. Its pools roll that out like any other change, and each path
gets back what it held before Lockstep wrote it.` + failedBeforeHelp + waitHelp,
		Example:           "  lockstep delete config 50-chrony --wait",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(configNames),
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			return a.revise(ctx, f, how, func(ctx context.Context) (*pb.Change, error) {
				resp, err := f.Admin().DeleteConfig(ctx, &pb.DeleteConfigRequest{Name: args[0]})
				return resp.GetChange(), err
			})
		}),
	}
	how.flags(cmd)
	return cmd
}

func (a *app) deletePool() *cobra.Command {
	var (
		how   revising
		force bool
	)
	cmd := &cobra.Command{
		Use:     "pool NAME",
		Aliases: []string{"pools", "mcp"},
		Short:   "Delete a pool",
		Long: `Make a revision without the pool. A pool that has nodes needs --force. The nodes then move to
the next pool that selects them, or stay as they are, and --wait waits for the pools that they
move to. A user who is confined to some pools needs --force for any pool.

A pool that another pool names in spec.rollout.after cannot be deleted, even with --force.` + failedBeforeHelp + waitHelp,
		Example: `  lockstep delete pool infra
  lockstep delete pool infra --force --wait`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(poolNames),
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			var members []*pb.Node
			how.affected = func(ctx context.Context) ([]string, error) { return f.poolsOf(ctx, members) }
			return a.revise(ctx, f, how, func(ctx context.Context) (_ *pb.Change, err error) {
				if how.wait {
					if members, err = f.Nodes(ctx, &pb.ListNodesRequest{Pool: args[0]}); err != nil {
						return nil, err
					}
				}
				resp, err := f.Admin().DeletePool(ctx, &pb.DeletePoolRequest{Name: args[0], Force: force})
				return resp.GetChange(), err
			})
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "delete it even if it has nodes")
	how.flags(cmd)
	return cmd
}

// poolsOf returns the pools that the nodes are in by now.
func (f *fleet) poolsOf(ctx context.Context, nodes []*pb.Node) ([]string, error) {
	asked, pools := map[string]bool{}, map[string]bool{}
	for _, n := range nodes {
		asked[n.GetName()] = true
	}
	err := f.within(ctx, callTimeout, func(ctx context.Context) error {
		all, err := f.Nodes(ctx, nil)
		for _, n := range all {
			if asked[n.GetName()] && n.GetPool() != "" {
				pools[n.GetPool()] = true
			}
		}
		return err
	})
	return slices.Sorted(maps.Keys(pools)), err
}
