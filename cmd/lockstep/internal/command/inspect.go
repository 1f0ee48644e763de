package command

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/inspection"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) nodeLogs() *cobra.Command {
	var output format
	var from since
	req := &pb.GetNodeLogsRequest{}
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print the end of a unit's journal on a node",
		Long: `Print the end of a unit's journal on a node: by default that of the daemon and its guard. A
unit's name with no suffix is a service's. The node sends the lines over its own connection,
with its secrets blanked. The audit trail records who asked.` + sinceHelp,
		Example: `  lockstep node logs web-1
  lockstep node logs web-1 --unit nginx --since 10m --lines 500`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := inspection.Unit(req.GetUnit()); err != nil && cmd.Flags().Changed("unit") {
				return usageError("--unit: " + err.Error())
			}
			if req.GetLines() < 1 || req.GetLines() > inspection.MaxLines {
				return usageError(fmt.Sprintf("--lines is from 1 to %d", inspection.MaxLines))
			}
			return nil
		},
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			if req.Name = args[0]; from.start != nil {
				// The node gets a length of time, so its clock need not agree with this one.
				req.Since = durationpb.New(max(time.Since(from.start.AsTime()), time.Nanosecond))
			}
			resp, err := f.Admin().GetNodeLogs(ctx, req)
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			log := resp.GetLog()
			show.Log(a.stdout, log, "")
			switch {
			case log.GetOmitted() != "":
				a.warn(log.GetOmitted())
			case len(log.GetLines()) == 0 && from.start != nil:
				a.note(log.GetUnit() + " has logged nothing in that time.")
			case len(log.GetLines()) == 0:
				a.note("The node's journal has nothing of " + log.GetUnit() + ".")
			}
			return nil
		}),
	}
	cmd.Flags().StringVarP(&req.Unit, "unit", "u", "", "the `UNIT` whose journal to read")
	cmd.Flags().Int32VarP(&req.Lines, "lines", "n", inspection.DefaultLines, fmt.Sprintf("print the last `N` lines, at most %d", inspection.MaxLines))
	sinceFlag(cmd, &from, "lines")
	noCompletion(cmd, "unit")
	noCompletion(cmd, "lines")
	outputFlag(cmd, &output)
	return cmd
}

func (a *app) nodeDiff() *cobra.Command {
	var output format
	req := &pb.DiffNodeRequest{}
	cmd := &cobra.Command{
		Use:   "diff NAME",
		Short: "Show how a node's files differ from what it should run",
		Long: `Show how a node's files differ from what it should run, and what a repair would cost. That
covers edits on the machine, and changes that the node has yet to take. The command exits 0 even
if files differ.

Contents that only look secret are hidden unless you pass --show-secrets. Secrets and password
hashes are never shown.`,
		Example:           "  lockstep node diff web-1",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(nodeNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			req.Name = args[0]
			resp, err := f.Admin().DiffNode(ctx, req)
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			diff := resp.GetDiff()
			show.NodeDiff(a.stdout, diff)
			switch {
			case diff.GetPending():
				a.note(fmt.Sprintf("Node %[1]s has yet to take an update; `lockstep get nodes %[1]s` says why. Only files were compared.", args[0]))
			case len(diff.GetPaths()) == 0:
				a.note("The files of node " + args[0] + " are as " + diff.GetConfig() + " has them.")
			default:
				a.note("`lockstep node repair " + args[0] + "` puts this right, which takes " + repairCost(diff.GetRepairCost()) + ".")
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&req.ShowSecrets, "show-secrets", false, "also show contents that may be secret")
	outputFlag(cmd, &output)
	return cmd
}
