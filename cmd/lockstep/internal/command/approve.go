package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) rolloutApprove() *cobra.Command {
	var target string
	var step int32
	cmd := &cobra.Command{
		Use:   "approve POOL",
		Short: "Let a rollout past the step that waits for approval",
		Long: `Let a rollout past the step that waits for approval, or exit 1 if no step does. An approval is
for one step of one target, and is taken only once that step's nodes are done.`,
		Example: `  lockstep rollout approve worker

  # Only if nobody has applied another target since you looked
  lockstep rollout approve worker --target rendered-worker-5f1c0e9a7b3d4c2e8a6f0b1d9c7e3a54`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(poolNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("target") && target == "" {
				return usageError("--target is empty; give the rendered config that `lockstep status` shows for the pool")
			}
			if cmd.Flags().Changed("step") && step < 1 {
				return usageError("--step takes a step's number, from 1 up; `lockstep status` shows the one that the pool is at")
			}
			return nil
		},
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().ApprovePool(ctx, &pb.ApprovePoolRequest{Name: args[0], Target: target, Step: step})
			if err != nil {
				return err
			}
			p := resp.GetPool()
			a.say(fmt.Sprintf("pool %s: step %d of %d approved for %s", args[0], resp.GetStep(), len(p.GetSpec().GetRollout().GetSteps()), p.GetTarget()))
			if !client.Updated(p) {
				a.note(p.GetMessage())
			}
			return nil
		}),
	}
	a.nameFlag(cmd, &target, "target", "refuse unless the pool's target is the rendered config `NAME`", targetNames)
	cmd.Flags().Int32Var(&step, "step", 0, "refuse unless the rollout is at step `N`")
	noCompletion(cmd, "step")
	return cmd
}
