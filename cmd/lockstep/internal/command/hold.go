package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) nodeHold() *cobra.Command {
	return &cobra.Command{
		Use:   "hold NAME",
		Short: "Leave a node out of rollouts",
		Long: `Let a node start no update, and let its pool go on and complete without it. It still fetches
its target and reports what that would cost. A node that has started an update finishes it.`,
		Example:           "  lockstep node hold db-1",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().HoldNode(ctx, &pb.HoldNodeRequest{Name: args[0]})
			if err != nil {
				return err
			}
			a.say(fmt.Sprintf("node %[1]s is held until `lockstep node unhold %[1]s`", args[0]))
			if resp.GetNode().GetSlotPool() != "" {
				a.note("it has started an update, which it will finish; `lockstep node release " + args[0] + "` ends that")
			}
			return nil
		}),
	}
}

func (a *app) nodeUnhold() *cobra.Command {
	return &cobra.Command{
		Use:               "unhold NAME",
		Short:             "Let a held node take part in rollouts again",
		Long:              `Lift the hold that 'node hold', 'node release', 'token create --hold' or the server set.`,
		Example:           "  lockstep node unhold db-1",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(heldNodeNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().UnholdNode(ctx, &pb.UnholdNodeRequest{Name: args[0]})
			if err != nil {
				return err
			}
			a.say("node " + args[0] + " is no longer held")
			if message := resp.GetNode().GetMessage(); message != "" {
				a.note(message)
			}
			return nil
		}),
	}
}

func (a *app) nodeRelease() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "release NAME",
		Short: "End a node's update, free its slot, and hold it",
		Long: `End a node's update so that the next node can go, hold the node, and say when its slot is free.

A connected node first undoes what it has done and returns to service, which does not count as a
failure of the pool. For an offline node, or with --force, the slot is freed at once, ALTHOUGH
THE NODE MAY STILL BE OUT OF SERVICE. The node then undoes its attempt when it can. --force also
kills the node's package manager.`,
		Example: `  lockstep node release db-1

  # If it cannot even undo its attempt
  lockstep node release db-1 --force`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			name := args[0]
			before, err := f.Nodes(ctx, &pb.ListNodesRequest{Name: name})
			if err != nil {
				return err
			}
			resp, err := f.Admin().ReleaseNode(ctx, &pb.ReleaseNodeRequest{Name: name, Force: force})
			if err != nil {
				return err
			}
			switch n := resp.GetNode(); {
			case n.GetSlotPool() != "":
				a.say("node " + name + " released: its slot is free once it has undone its attempt")
				a.note("if it cannot, `lockstep node release " + name + " --force` frees the slot at once")
			case before[0].GetSlotPool() == "":
				a.say("node " + name + " has no slot to free")
			default:
				a.say("node " + name + " released: its slot is free now")
				if force || !n.GetConnected() {
					a.warn("it may still be out of service, and no longer counts against maxUnavailable")
				}
			}
			a.say("it is held until `lockstep node unhold " + name + "`")
			return nil
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "free the slot at once, although the node is connected")
	return cmd
}
