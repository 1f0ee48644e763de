package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) rolloutReboot() *cobra.Command {
	var (
		req pb.RebootPoolRequest
		how waiting
	)
	cmd := &cobra.Command{
		Use:   "reboot POOL",
		Short: "Reboot a pool's nodes, a few at a time",
		Long: `Drain and reboot each node of a pool once, as an update would: under the pool's limits, steps
and windows, and with its health checks. A node misses the reboot if it is held, or is offline
and ignored, until the rolling reboot ends.

The command is refused until the pool's target has passed its steps, and while a patch or
another rolling reboot is under way in the pool.

With --if-required, the steps count only the nodes that need a reboot. After --cancel, nodes
that have started finish.` + waitHelp,
		Example: `  lockstep rollout reboot worker --wait

  # After package upgrades
  lockstep rollout reboot worker --if-required

  lockstep rollout reboot worker --cancel`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(poolNames),
		PreRunE: func(*cobra.Command, []string) error {
			if req.GetCancel() && req.GetIfRequired() {
				return usageError("--cancel withdraws the rolling reboot of either kind; leave out --if-required")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			req.Name = args[0]
			var resp *pb.RebootPoolResponse
			err := f.within(ctx, min(cmp.Or(how.timeout, callTimeout), callTimeout), func(ctx context.Context) (err error) {
				resp, err = f.Admin().RebootPool(ctx, &req)
				return err
			})
			if errors.Is(err, errNoAnswer) {
				return fmt.Errorf("%w; `lockstep status` tells whether a rolling reboot is under way", err)
			} else if err != nil {
				return err
			}
			a.rebooting(&req, resp.GetPool())
			if how.wait {
				_, err = a.await(ctx, f, how, args, time.Time{})
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&req.IfRequired, "if-required", false, "reboot only the nodes on which /run/reboot-required exists")
	cmd.Flags().BoolVar(&req.Cancel, "cancel", false, "withdraw the rolling reboot that is under way")
	how.flags(cmd)
	return cmd
}

func (a *app) rebooting(req *pb.RebootPoolRequest, p *pb.Pool) {
	pool := "pool " + p.GetName() + ": "
	switch {
	case req.GetCancel():
		a.say(pool + "rolling reboot cancelled")
		if n := int(p.GetUpdatingCount()); n > 0 {
			a.note(text.Count(n, "node") + " that had started will finish")
		}
		return
	case p.GetReboot() == nil:
		a.say(pool + "nothing to reboot: " + p.GetMessage())
		return
	case req.GetIfRequired():
		a.say(pool + "rolling reboot started, for the nodes that have /run/reboot-required")
	default:
		a.say(pool + "rolling reboot started")
	}
	if p.GetPaused() || p.GetHalted() {
		a.warn("no node starts yet: " + p.GetMessage())
	}
}
