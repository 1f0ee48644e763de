package command

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) rolloutHistory() *cobra.Command {
	var (
		output  format
		secrets bool
		req     pb.DiffRevisionRequest
	)
	cmd := &cobra.Command{
		Use:   "history [N]",
		Short: "List the revisions, or show what one changed",
		Long: `List the revisions that are kept, oldest first. A revision covers all configs and pools. With a
number, show how that revision differs from the one before it, in the form of a plan.

JSON and YAML have the list "revisions", with number, time, author, summary and message. With a
number they have revision, base, objects, rules and pools.`,
		Example: `  lockstep rollout history
  lockstep rollout history 12`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(revisionNumbers),
		PreRunE: func(_ *cobra.Command, args []string) error {
			number, err := strconv.ParseInt(optional(args), 10, 32)
			switch {
			case len(args) == 0 && secrets:
				return usageError("--show-secrets is for what one revision changed; give its number")
			case len(args) > 0 && (err != nil || number < 1):
				return usageError(fmt.Sprintf("%q is not a revision's number; `lockstep rollout history` lists them", args[0]))
			case secrets:
				req.Contents = pb.Disclosure_DISCLOSURE_ALL
			}
			req.Number = int32(number)
			return nil
		},
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			if len(args) > 0 {
				return a.showRevision(ctx, f, &req, output)
			}
			resp, err := f.Admin().ListRevisions(ctx, &pb.ListRevisionsRequest{})
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			a.table(show.Revisions(resp.GetRevisions()), "There are no revisions. `lockstep apply -f FILE` makes one.")
			return nil
		}),
	}
	cmd.Flags().BoolVar(&secrets, "show-secrets", false, "also show contents that may be secret")
	outputFlag(cmd, &output)
	return cmd
}

func (a *app) showRevision(ctx context.Context, f *fleet, req *pb.DiffRevisionRequest, output format) error {
	resp, err := f.Admin().DiffRevision(ctx, req)
	if err != nil {
		return err
	}
	if output.structured() {
		return a.encode(output, resp)
	}
	show.Revision(a.stdout, resp, a.terminal != nil && a.terminal.Color)
	return nil
}
