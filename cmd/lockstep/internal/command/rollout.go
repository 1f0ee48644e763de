package command

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) rollout() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Follow, pause, approve, retry or undo a rollout, or patch or reboot a pool",
		Example: `  lockstep rollout status worker --wait
  lockstep rollout pause worker
  lockstep rollout undo 50-chrony`,
	}
	cmd.AddCommand(a.rolloutStatus(), a.rolloutPause(), a.rolloutResume(), a.rolloutApprove(), a.rolloutRetry(), a.rolloutReboot(),
		a.rolloutPatch(), a.rolloutHistory(), a.rolloutUndo())
	return cmd
}

func (a *app) rolloutStatus() *cobra.Command {
	var how waiting
	cmd := &cobra.Command{
		Use:   "status POOL",
		Short: "Show a pool's rollout, or wait for it",
		Long: `Show a pool as 'lockstep status' does, but with every slot. Below that come the config that its
new machines get, and its nodes that are held, unhealthy or not yet updated. Without --wait, the
command exits 0 whatever their state. After a wait, JSON and YAML have the pool as it was last
seen.` + poolFieldsHelp + waitHelp,
		Example: `  lockstep rollout status worker
  lockstep rollout status worker --wait --timeout 30m`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(poolNames),
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			var resp *pb.ListPoolsResponse
			var nodes []*pb.Node
			// A wait outlasts a server that goes away, so this call is what finds a wrong address.
			err := f.within(ctx, min(cmp.Or(how.timeout, callTimeout), callTimeout), func(ctx context.Context) (err error) {
				resp, err = f.Admin().ListPools(ctx, &pb.ListPoolsRequest{Name: args[0]})
				if err == nil && !how.wait && !how.output.structured() {
					nodes, err = f.Nodes(ctx, &pb.ListNodesRequest{Pool: args[0]})
				}
				return err
			})
			if err != nil {
				return err
			}
			if how.wait {
				var last []*pb.Pool
				if last, err = a.await(ctx, f, how, args, time.Time{}); last[0].GetSpec() != nil {
					resp.Pools = last
				}
			}
			if how.output.structured() {
				return cmp.Or(a.encode(how.output, resp), err)
			}
			if !how.wait {
				show.Status(a.stdout, resp.GetPools(), math.MaxInt, time.Now())
				if config := show.FirstBoot(resp.GetPools()[0]); config != "" {
					fmt.Fprintln(a.stdout, "  new machines get "+text.Line(config))
				}
				if nodes = slices.DeleteFunc(nodes, atRest); len(nodes) > 0 {
					a.say("")
					show.Nodes(nodes, false, time.Now()).Write(a.stdout)
				}
			}
			return err
		}),
	}
	how.flags(cmd)
	outputFlag(cmd, &how.output)
	return cmd
}

func atRest(n *pb.Node) bool { return show.Updated(n) && n.GetHeldBy() == "" && n.GetUnhealthy() == "" }

func (a *app) rolloutPause() *cobra.Command {
	return &cobra.Command{
		Use:   "pause POOL",
		Short: "Let no further node of a pool start an update",
		Long: `Let no further node of a pool start an update. Nodes that have started finish.
Only 'lockstep rollout resume' lifts this pause; an apply does not.`,
		Example:           "  lockstep rollout pause worker",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(poolNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().PausePool(ctx, &pb.PausePoolRequest{Name: args[0]})
			if err != nil {
				return err
			}
			a.say("pool " + args[0] + " paused")
			if n := int(resp.GetPool().GetUpdatingCount()); n > 0 {
				a.note(text.Count(n, "node") + " that had started will finish")
			}
			return nil
		}),
	}
}

func (a *app) rolloutResume() *cobra.Command {
	var goBack bool
	cmd := &cobra.Command{
		Use:   "resume POOL",
		Short: "Lift the pause that 'rollout pause' or a restore set",
		Long: `Lift the pause that 'lockstep rollout pause' or a restore set. The pool's own spec.paused is
separate, and a warning says if that still pauses the pool.

After a restore, some nodes may run a config that is newer than the backup. --go-back sends
those nodes to the pool's target, even if that target is older.`,
		Example:           "  lockstep rollout resume worker",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(poolNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().ResumePool(ctx, &pb.ResumePoolRequest{Name: args[0], GoBack: goBack})
			if err != nil {
				return err
			}
			a.say("pool " + args[0] + " resumed")
			if resp.GetPool().GetPaused() {
				a.warn("spec.paused still pauses it; apply the pool with paused: false")
			}
			if resp.GetPool().GetHalted() {
				a.warn("it is still " + resp.GetPool().GetMessage())
			}
			for _, c := range resp.GetPool().GetConditions() {
				if c.GetType() == "Held" && c.GetReason() == "AheadOfBackup" {
					a.warn("no node goes yet: " + c.GetMessage())
				}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&goBack, "go-back", false, "send nodes that are ahead of a restored backup to the pool's target")
	return cmd
}

func (a *app) rolloutRetry() *cobra.Command {
	return &cobra.Command{
		Use:   "retry POOL",
		Short: "Forget a pool's failures, and try its target again",
		Long: `Forget the failures on a pool's target and on its patch, so that a halted rollout goes on. To
let only one failed node try again, use 'lockstep node retry'.`,
		Example:           "  lockstep rollout retry worker",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(poolNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().RetryPool(ctx, &pb.RetryPoolRequest{Name: args[0]})
			if err != nil {
				return err
			}
			if n := int(resp.GetForgottenCount()); n > 0 {
				a.say(fmt.Sprintf("pool %s tries again: %s forgotten", args[0], text.Count(n, "failure")))
			} else {
				a.say("pool " + args[0] + " has no failures to forget")
			}
			return nil
		}),
	}
}
