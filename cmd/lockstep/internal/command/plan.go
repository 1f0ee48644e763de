package command

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const detailedFlag = "detailed-exitcode"

// planning is what plan was asked, besides which files to read.
type planning struct {
	owner                               string
	prune, force, detailed              bool
	secrets, showContents, hideContents bool
	output                              format
	color                               string
	maxCost                             costLimit
}

func (a *app) plan() *cobra.Command {
	var from sources
	how := planning{color: "auto"}
	cmd := &cobra.Command{
		Use:   "plan -f PATH",
		Short: "Show what an apply would change, and which nodes would restart, drain or reboot",
		Long: `Show what applying these files would change in each pool, which config each change comes from,
and which nodes would reload, restart, drain or reboot under which rule. Nothing is stored. A
plan is refused whenever the apply would be. --pool, --owner, --prune, --force and --max-cost
mean what they do for 'lockstep apply'.

Contents that may be secret are hidden unless you pass --show-secrets, and password hashes are
never shown. Markdown, which is meant for a pull request, has no contents unless you pass
--show-contents. By default, text has colour on a terminal, unless NO_COLOR is set.

With --detailed-exitcode, the exit code is 0 if the apply would make no revision, 2 if it would
make one, and 1 for any error. Wrong usage then exits 1 too, so that it never passes for a plan
with changes.

A viewer's plan must not confirm a guess at a secret, so it may name a pool's new target
rendered-POOL-unknown.

JSON and YAML have revision, changed, objects, rules, pools, moves, tally and warnings.` + inputHelp,
		Example: `  # Would this reboot anything?
  lockstep plan -f configs/

  # For a pull request, with what the repository no longer has
  lockstep plan -f configs/ --owner fleet-repo --prune -o markdown > plan.md

  # In a script: exit 0 for no changes, 2 for changes, 1 for any error
  lockstep plan -f configs/ --detailed-exitcode -o json | jq .tally.reboot`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case cmd.Flags().Changed("owner") && how.owner == "":
				return usageError("--owner is empty; give a name, such as that of the repository")
			case how.prune && how.owner == "":
				return usageError("--prune deletes what one owner applied before, so it needs --owner NAME")
			case how.secrets && how.hideContents:
				return usageError("--show-secrets shows more contents, and --no-contents none; give one or the other")
			case how.showContents && how.hideContents:
				return usageError("--show-contents shows contents, and --no-contents none; give one or the other")
			}
			return a.connected(func(ctx context.Context, f *fleet, _ []string) error { return a.runPlan(ctx, f, from, how) })(cmd, args)
		},
	}
	a.sourceFlags(cmd, &from, roleUsage)
	a.pinFlags(cmd, &from)
	a.nameFlag(cmd, &how.owner, "owner", "plan an apply by the owner `NAME`", ownerNames)
	cmd.Flags().BoolVar(&how.prune, "prune", false, "plan an apply with --prune")
	cmd.Flags().BoolVar(&how.detailed, detailedFlag, false, "exit 0 for no changes, 2 for changes, and 1 for any error")
	cmd.Flags().BoolVar(&how.force, "force", false, "plan an apply with --force")
	maxCostFlag(cmd, &how.maxCost, "fail if the change may cost any node more than this")
	cmd.Flags().BoolVar(&how.showContents, "show-contents", false, "show contents in Markdown too")
	cmd.Flags().BoolVar(&how.secrets, "show-secrets", false, "also show contents that may be secret")
	cmd.Flags().BoolVar(&how.hideContents, "no-contents", false, "show no file's or unit's contents")
	choiceFlag(cmd, &how.color, "color", "", "when text has colour", "auto", "always", "never")
	outputFlag(cmd, &how.output, formatMarkdown)
	return cmd
}

func (a *app) runPlan(ctx context.Context, f *fleet, from sources, how planning) error {
	apply, err := a.request(ctx, from)
	if err == nil {
		err = f.checkLimitKnown(ctx, how.maxCost)
	}
	if err != nil {
		return err
	}
	apply.Owner, apply.Prune, apply.Force, apply.MaxCost = how.owner, how.prune, how.force, how.maxCost.cost()
	req := &pb.PlanRequest{Apply: apply}
	if how.secrets {
		req.Contents = pb.Disclosure_DISCLOSURE_ALL
	} else if how.hideContents || how.output == formatMarkdown && !how.showContents {
		req.Contents = pb.Disclosure_DISCLOSURE_NONE
	}
	plan, err := f.plan(ctx, req)
	if refusal, ok := errors.AsType[*client.RefusedError](err); ok {
		return cmp.Or(a.diagnose(refusal.Diagnostics), err)
	}
	if err := cmp.Or(err, a.diagnose(plan.GetWarnings())); err != nil {
		return err
	}
	if how.detailed && plan.GetChanged() {
		a.exitCode = exitChanges
	}
	switch {
	case how.output.structured():
		return a.encode(how.output, plan)
	case how.output == formatMarkdown:
		show.PlanMarkdown(a.stdout, plan)
	default:
		show.Plan(a.stdout, plan, how.color == "always" || how.color == "auto" && a.terminal != nil && a.terminal.Color)
	}
	return nil
}

// plan gives the server as long as an apply would.
func (f *fleet) plan(ctx context.Context, req *pb.PlanRequest) (plan *pb.PlanResponse, err error) {
	err = f.within(ctx, reviseTimeout+time.Duration(proto.Size(req)>>20)*5*time.Second, func(ctx context.Context) (err error) {
		plan, err = f.Plan(ctx, req)
		return err
	})
	return plan, err
}

// usageCode is the exit code for wrong usage. With --detailed-exitcode 2 means that there are changes, and a pipeline must not
// take a mistyped flag for that. It goes by the words, as parsing may have stopped before it reached that flag.
func usageCode(args []string) int {
	if slices.ContainsFunc(args, func(arg string) bool {
		name, value, _ := strings.Cut(arg, "=")
		return name == "--"+detailedFlag && value != "false"
	}) {
		return exitFailure
	}
	return exitUsage
}
