package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) node() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Read a node's logs and diff; label, hold, release, retry, repair or delete it",
		Example: `  lockstep node label web-1 node-role.kubernetes.io/infra=
  lockstep node hold web-1
  lockstep node retry web-1`,
	}
	cmd.AddCommand(a.nodeLabel(), a.nodeHold(), a.nodeUnhold(), a.nodeRelease(), a.nodeRetry(), a.nodeSkipDrain(), a.nodeDelete())
	cmd.AddCommand(a.nodeLogs(), a.nodeDiff(), a.nodeRepair())
	return cmd
}

func (a *app) nodeLabel() *cobra.Command {
	var req *pb.LabelNodeRequest
	var force, dryRun bool
	cmd := &cobra.Command{
		Use:   "label NAME KEY=VALUE|KEY-...",
		Short: "Set or remove a node's labels",
		Long: `Set labels with KEY=VALUE, and remove them with KEY-. KEY= sets an empty value. Pools select
nodes by label, so this may move the node to another pool.

Unless the node is held, a move by which it would lose configs, or be in no pool, needs --force.
So do labels with which the node's templates would block it.`,
		Example: `  # Move a node to the pool infra, and back
  lockstep node label web-1 node-role.kubernetes.io/infra=
  lockstep node label web-1 node-role.kubernetes.io/infra- --dry-run
  lockstep node label web-1 node-role.kubernetes.io/infra- --force`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			req, err = labelRequest(args[0], args[1:])
			return err
		},
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			req.Force, req.DryRun = force, dryRun
			resp, err := f.Admin().LabelNode(ctx, req)
			if err != nil {
				return err
			}
			if dryRun {
				show.Plan(a.stdout, resp.GetPlan(), a.terminal != nil && a.terminal.Color)
			}
			switch loss := resp.GetLoss(); {
			case loss != "" && dryRun:
				a.warn(loss)
			case loss != "" && resp.GetNode().GetHeldBy() != "" && !force:
				a.warn("once its hold is lifted, " + loss)
			}
			if dryRun {
				return nil
			}
			n := resp.GetNode()
			a.say("node " + args[0] + " labelled: " + show.Labels(n.GetLabels()))
			if n.GetPool() == "" {
				a.warn("it is " + n.GetMessage())
			} else {
				a.say("it is in pool " + n.GetPool())
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "go ahead even if the node loses configs or its pool")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the plan of the move, and change nothing")
	return cmd
}

func labelRequest(node string, changes []string) (*pb.LabelNodeRequest, error) {
	req := &pb.LabelNodeRequest{Name: node}
	var pairs []string
	for _, change := range changes {
		key, remove := strings.CutSuffix(change, "-")
		switch {
		case strings.Contains(change, "="):
			pairs = append(pairs, change)
		case remove && key != "":
			req.Remove = append(req.Remove, key)
		default:
			return nil, usageError(fmt.Sprintf("%q is neither KEY=VALUE, which sets a label, nor KEY-, which removes one", change))
		}
	}
	var err error
	if req.Set, err = parseLabels(pairs); err != nil {
		return nil, err
	}
	for key := range req.GetSet() {
		if slices.Contains(req.GetRemove(), key) {
			return nil, usageError("the label " + key + " is both set and removed; keep one")
		}
	}
	return req, nil
}

func (a *app) nodeRetry() *cobra.Command {
	return &cobra.Command{
		Use:   "retry NAME",
		Short: "Let a failed node try its target again",
		Long: `Let one failed node try its target or its patch again, even in a halted pool. If it succeeds,
its failure is cleared. This also asks a node again that lacks one of the patch's versions.`,
		Example:           "  lockstep node retry web-1",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().RetryNode(ctx, &pb.RetryNodeRequest{Name: args[0]})
			if err != nil {
				return err
			}
			a.say("node " + args[0] + " tries again: " + resp.GetNode().GetTarget())
			return nil
		}),
	}
}

func (a *app) nodeSkipDrain() *cobra.Command {
	return &cobra.Command{
		Use:   "skip-drain NAME",
		Short: "Let a node go on although its drain is stuck",
		Long: `Let a draining node go on with its update without finishing its evictions and drain hooks, in
this attempt only. What still runs on the node is not evicted. Its Drained event says who
allowed that.`,
		Example:           "  lockstep node skip-drain web-1",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			if _, err := f.Admin().SkipDrain(ctx, &pb.SkipDrainRequest{Name: args[0]}); err != nil {
				return err
			}
			a.say("node " + args[0] + " goes on without its drain")
			return nil
		}),
	}
}

func (a *app) nodeDelete() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Forget a node, and cut it off",
		Long: `Forget a node, and cut it off at once. The machine stays as it is.

A node that holds a slot needs --force, which frees the slot for the next node. A node that a
restored server has no record of needs --force too, which keeps that machine out.`,
		Example: `  lockstep node delete web-1
  lockstep node delete web-1 --force`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			if _, err := f.Admin().DeleteNode(ctx, &pb.DeleteNodeRequest{Name: args[0], Force: force}); err != nil {
				return err
			}
			a.say("node " + args[0] + " deleted")
			return nil
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "delete it even if it holds a slot")
	return cmd
}
