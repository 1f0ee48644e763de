package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// repairNews is how long a repair without --wait listens for what the node makes of it.
const repairNews = 3 * time.Second

func repairCost(cost pb.Cost) string {
	if cost == pb.Cost_COST_REBOOT {
		return "a drain and a reboot"
	}
	return "a " + disruption.CostName(cost)
}

func (a *app) nodeRepair() *cobra.Command {
	var how waiting
	var yes bool
	req := &pb.RepairNodeRequest{}
	cmd := &cobra.Command{
		Use:   "repair NAME",
		Short: "Put a node's drift right, once",
		Long: `Put a node's drift right, once, also in a pool that only reports drift. Drift is whatever on the
machine differs from its config. Edits by hand are saved on the node.

A repair is an update like any other: it waits for a slot, a window and the end of a pause or a
halt, and costs what a change of those paths does. The command says what it costs and waits for.
On a terminal, a repair that would reboot the node asks first.`,
		Example: `  lockstep node repair web-1 --dry-run
  lockstep node repair web-1 --wait`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		PreRunE: func(*cobra.Command, []string) error {
			if req.GetCancel() && req.GetDryRun() || how.wait && (req.GetCancel() || req.GetDryRun()) {
				return usageError("give only one of --wait, --dry-run and --cancel")
			}
			if how.timeout > 0 && !how.wait {
				return usageError("--timeout goes with --wait")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			req.Name = args[0]
			if !req.GetCancel() && !req.GetDryRun() && !yes && atTerminal() {
				if err := a.confirmRepair(ctx, f, args[0]); err != nil {
					return err
				}
			}
			before, err := f.node(ctx, args[0])
			if err != nil {
				return err
			}
			resp, err := f.repair(ctx, req)
			switch {
			case err != nil:
				return err
			case req.GetCancel():
				a.say("the repair of node " + args[0] + " is called off")
			case req.GetDryRun():
				a.say(repairForecast(args[0], resp.GetCost()))
			default:
				return a.followRepair(ctx, f, before, resp.GetRepair(), how)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "say what the repair would cost, and change nothing")
	cmd.Flags().BoolVar(&req.Cancel, "cancel", false, "call off a repair that still waits")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before a reboot")
	cmd.Flags().BoolVar(&how.wait, "wait", false, "exit 0 once the node is repaired, 1 if it fails or time runs out")
	durationFlag(cmd, &how.timeout, "timeout", "stop waiting after this long, such as 10m; 0 is no limit")
	return cmd
}

func (f *fleet) repair(ctx context.Context, req *pb.RepairNodeRequest) (resp *pb.RepairNodeResponse, err error) {
	err = f.within(ctx, callTimeout, func(ctx context.Context) (err error) {
		resp, err = f.Admin().RepairNode(ctx, req)
		return err
	})
	return resp, err
}

func (f *fleet) node(ctx context.Context, name string) (n *pb.Node, err error) {
	err = f.within(ctx, callTimeout, func(ctx context.Context) error {
		nodes, err := f.Nodes(ctx, &pb.ListNodesRequest{Name: name})
		if len(nodes) > 0 {
			n = nodes[0]
		}
		return err
	})
	return n, err
}

func repairForecast(node string, cost pb.Cost) string {
	switch cost {
	case pb.Cost_COST_UNSPECIFIED:
		return "node " + node + " has yet to take its target, and a repair would be part of that update, at a cost that is not known yet"
	case pb.Cost_COST_UNCHANGED:
		return "node " + node + " has no drift to repair"
	}
	return "a repair of node " + node + " would take " + repairCost(cost)
}

// confirmRepair asks unless the node says that it would not reboot.
func (a *app) confirmRepair(ctx context.Context, f *fleet, node string) error {
	resp, err := f.repair(ctx, &pb.RepairNodeRequest{Name: node, DryRun: true})
	switch cost := resp.GetCost(); {
	case status.Code(err) == codes.FailedPrecondition:
		a.warn(status.Convert(err).Message())
	case err != nil:
		return err
	case cost != pb.Cost_COST_UNSPECIFIED && cost < pb.Cost_COST_REBOOT:
		return nil
	default:
		a.note(repairForecast(node, cost))
	}
	return a.confirm(ctx, "Go ahead, even if that reboots it?")
}

// followRepair says what a repair costs and what it waits for. With --wait it does so until the repair has ended, and outlasts
// the loss of a server.
func (a *app) followRepair(ctx context.Context, f *fleet, before *pb.Node, id string, how waiting) error {
	name, limit := before.GetName(), how.timeout
	if !how.wait {
		limit = repairNews
	}
	a.say("node " + name + " is asked to repair its drift")
	var told string
	var underWay bool
	for began, pause := time.Now(), time.Duration(0); backoff.Sleep(ctx, pause); pause = min(pause+25*time.Millisecond, time.Second) {
		n, err := f.node(ctx, name)
		if ctx.Err() != nil {
			break
		}
		if status.Code(err) == codes.Unavailable || errors.Is(err, errNoAnswer) {
			n = before
		} else if err != nil {
			return err
		}
		moved := !n.GetPhaseTime().AsTime().Equal(before.GetPhaseTime().AsTime()) || before.GetRepair() == id
		priced := moved && n.GetCost() > pb.Cost_COST_UNCHANGED && !phase.Ends(n.GetPhase())
		if err == nil {
			underWay = priced && n.GetPhase() != phase.Fetched
		}
		standing := n.GetMessage()
		if priced {
			standing = "the repair takes " + repairCost(n.GetCost()) + "; " + standing
		}
		switch late := limit > 0 && time.Since(began) > limit; {
		case err == nil && n.GetRepair() == "":
			return a.endOfRepair(n, moved)
		case n.GetFailed() && how.wait && n.GetSlotPool() == "":
			return fmt.Errorf("node %[1]s is not repaired: %[2]s; `lockstep node retry %[1]s` tries again", name, standing)
		case how.wait && late:
			return fmt.Errorf("timed out after %s, and the repair is still asked for: %s", limit, standing)
		case !how.wait && (late || priced || n.GetFailed() || !n.GetConnected()):
			a.say(standing)
			return nil
		case standing != told && (priced || time.Since(began) > repairNews):
			a.note(standing)
			told = standing
		}
	}
	if underWay {
		return fmt.Errorf("%w; the repair is under way, and `lockstep get nodes %s` shows how far it is", errInterrupted, name)
	}
	return fmt.Errorf("%w; `lockstep node repair %s --cancel` calls the repair off", errInterrupted, name)
}

func (a *app) endOfRepair(n *pb.Node, moved bool) error {
	switch {
	case !moved || n.GetPhase() != phase.Done:
		return fmt.Errorf("the repair of node %s no longer waits, and the node has moved on; `lockstep get events %[1]s` says what happened", n.GetName())
	case n.GetCost() == pb.Cost_COST_UNCHANGED:
		a.say("node " + n.GetName() + " had no drift to repair")
	default:
		a.say("node " + n.GetName() + " is repaired, which took " + repairCost(n.GetCost()))
	}
	return nil
}
