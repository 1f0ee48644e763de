package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// reviseTimeout is longer than a plain call's, as the server renders pools before it answers.
const reviseTimeout = time.Minute

func (a *app) apply() *cobra.Command {
	var (
		from sources
		how  revising
	)
	cmd := &cobra.Command{
		Use:   "apply -f PATH",
		Short: "Store configs and pools, and start rolling them out",
		Long: `Store configs and pools as one new revision, or refuse them all. Pools whose rendered
config changes start to roll it out. Applying the same files again changes nothing.`,
		Example: `  # Apply a folder, and follow the rollout
  lockstep apply -f configs/ --wait

  # See what would change
  lockstep apply -f chrony.yaml --dry-run

  # In a pipeline: fail unless the fleet is updated within half an hour
  kustomize build | lockstep apply -f - --wait --timeout 30m`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			if how.dryRun && how.wait {
				return usageError("--dry-run starts no rollout to --wait for; give one or the other")
			}
			return a.connected(func(ctx context.Context, f *fleet, _ []string) error {
				files, err := a.read(ctx, from)
				if err != nil {
					return err
				}
				req, size := &pb.ApplyRequest{DryRun: how.dryRun, Pool: from.pool}, 0
				for _, file := range files {
					req.Manifests = append(req.Manifests, &pb.Manifest{Name: file.Name, Data: file.Data})
					size += len(file.Data)
				}
				how.upload = time.Duration(size>>20) * 5 * time.Second
				return a.revise(ctx, f, how, func(ctx context.Context) (*pb.Change, error) { return f.Apply(ctx, req) })
			})(cmd, args)
		},
	}
	a.sourceFlags(cmd, &from, roleUsage)
	cmd.Flags().BoolVar(&how.dryRun, "dry-run", false, "check and render on the server, but store nothing")
	how.flags(cmd)
	outputFlag(cmd, &how.output)
	return cmd
}

// revising says how to make a revision and report it.
type revising struct {
	waiting
	dryRun bool
	// upload is the extra time that a large request may take on a slow link.
	upload time.Duration
	// affected, if not nil, finds the pools to wait for, in place of those that the change names.
	affected func(context.Context) ([]string, error)
}

// revise makes the call that apply, delete and undo differ in, prints the change, and waits if it is asked to.
func (a *app) revise(ctx context.Context, f *fleet, how revising, call func(context.Context) (*pb.Change, error)) error {
	limit := reviseTimeout + how.upload
	if !how.wait {
		limit = cmp.Or(how.timeout, limit)
	}
	var change *pb.Change
	err := f.within(ctx, limit, func(ctx context.Context) (err error) {
		change, err = call(ctx)
		return err
	})
	if refusal, ok := errors.AsType[*client.RefusedError](err); ok {
		return fmt.Errorf("%w; nothing was changed", cmp.Or(a.diagnose(refusal.Diagnostics), err))
	}
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if !how.dryRun && (errors.Is(err, errNoAnswer) || errors.Is(err, errInterrupted)) {
		return fmt.Errorf("%w; `lockstep rollout history` tells whether the change was made", err)
	}
	if err != nil {
		return err
	}
	if err := a.diagnose(change.GetWarnings()); err != nil {
		return err
	}
	if !how.output.structured() {
		show.Change(a.stdout, change, how.dryRun)
	} else if err := a.encode(how.output, &pb.ApplyResponse{Change: change}); err != nil {
		return err
	}
	if !how.wait {
		return nil
	}
	pools := each(change.GetPools(), (*pb.PoolChange).GetName)
	if how.affected != nil {
		if pools, err = how.affected(ctx); err != nil {
			return err
		}
	}
	if len(pools) == 0 {
		a.note("no pool is affected, so there is nothing to wait for")
		return nil
	}
	_, err = a.await(ctx, f, how.waiting, pools, f.madeAt(ctx, change))
	return err
}

// madeAt returns the server's time of a change, since nodes may have acted on it before a watch opens. It returns zero if
// it cannot tell, which costs only those first lines of progress.
func (f *fleet) madeAt(ctx context.Context, change *pb.Change) time.Time {
	if !change.GetChanged() {
		return time.Time{}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	resp, _ := f.Admin().ListRevisions(ctx, &pb.ListRevisionsRequest{})
	for _, r := range resp.GetRevisions() {
		if r.GetNumber() == change.GetRevision() {
			return r.GetTime().AsTime()
		}
	}
	return time.Time{}
}
