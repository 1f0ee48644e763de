package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) rolloutUndo() *cobra.Command {
	var (
		how revising
		req pb.UndoConfigsRequest
	)
	cmd := &cobra.Command{
		Use:   "undo [CONFIG]...",
		Short: "Take back some configs, or go back to an earlier revision",
		Long: `With names, take back those configs alone: to what each was before its last change, or with --to
to what it was in that revision. A config that did not exist then is deleted. A config keeps its
owner, and a deleted config comes back with the owner that it had, with a warning.

Without names, go back to all the configs and pools of the revision before the latest, or of
revision --to. That also takes back what others have changed since, and owners go back with
their objects. It needs --force if it would delete a pool that has nodes, or if a pool would
lose a config that it had then.

Either form makes a new revision and rolls it out, so a second undo takes the first one back.` + failedBeforeHelp + waitHelp,
		Example: `  lockstep rollout undo 50-chrony --dry-run
  lockstep rollout undo 50-chrony 60-ntp --to 11 --wait
  lockstep rollout undo --to 12`,
		Args:              arguments,
		ValidArgsFunction: a.complete(configNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case cmd.Flags().Changed("to") && req.GetTo() < 1:
				return usageError("--to takes a revision's number, from 1 up; `lockstep rollout history` lists them")
			case cmd.Flags().Changed("if-revision") && req.GetIfRevision() < 1:
				return usageError("--if-revision takes a revision's number, from 1 up; `lockstep rollout history` lists them")
			case how.dryRun && how.wait:
				return usageError("--dry-run starts no rollout to --wait for; give one or the other")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			if req.Configs = args; how.dryRun {
				return a.planUndo(ctx, f, &req, how)
			}
			return a.revise(ctx, f, how, func(ctx context.Context) (*pb.Change, error) { return f.undo(ctx, &req) })
		}),
	}
	cmd.Flags().Int32Var(&req.To, "to", 0, "go back to revision `N` (default the one before the last change)")
	cmd.Flags().BoolVar(&req.Force, "force", false, "go back even if nodes lose configs or their pool")
	cmd.Flags().Int32Var(&req.IfRevision, "if-revision", 0, "refuse unless the latest revision is `N`")
	cmd.Flags().BoolVar(&how.dryRun, "dry-run", false, "print the plan, and store nothing")
	noCompletion(cmd, "if-revision")
	must(cmd.RegisterFlagCompletionFunc("to", a.complete(revisionNumbers)))
	how.flags(cmd)
	outputFlag(cmd, &how.output)
	return cmd
}

// undo has a call of its own for single configs, since a server that did not know their field would undo everything.
func (f *fleet) undo(ctx context.Context, req *pb.UndoConfigsRequest) (*pb.Change, error) {
	if len(req.GetConfigs()) == 0 {
		resp, err := f.Admin().Undo(ctx, &pb.UndoRequest{To: req.GetTo(), Force: req.GetForce(), IfRevision: req.GetIfRevision()})
		return resp.GetChange(), err
	}
	resp, err := f.Admin().UndoConfigs(ctx, req)
	if status.Code(err) == codes.Unimplemented {
		return nil, errors.New("the server is too old to undo single configs, so nothing was changed; upgrade it, or apply their earlier files")
	}
	return resp.GetChange(), err
}

func (a *app) planUndo(ctx context.Context, f *fleet, req *pb.UndoConfigsRequest, how revising) error {
	var resp *pb.PlanUndoResponse
	err := f.within(ctx, cmp.Or(how.timeout, reviseTimeout), func(ctx context.Context) (err error) {
		resp, err = f.Admin().PlanUndo(ctx, &pb.PlanUndoRequest{Undo: req})
		return err
	})
	if status.Code(err) == codes.Unimplemented {
		return errors.New("the server is too old for --dry-run, so nothing was changed; upgrade it first")
	}
	if err != nil {
		return err
	}
	if err := a.diagnose(resp.GetPlan().GetWarnings()); err != nil {
		return err
	}
	if how.output.structured() {
		return a.encode(how.output, resp.GetPlan())
	}
	show.Plan(a.stdout, resp.GetPlan(), a.terminal != nil && a.terminal.Color)
	a.note(fmt.Sprintf("Nothing was stored. To undo only what this shows, pass --if-revision %d.", resp.GetPlan().GetRevision()))
	return nil
}
