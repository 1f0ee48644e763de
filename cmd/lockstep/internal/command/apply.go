package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// reviseTimeout is longer than a plain call's, as the server renders pools before it answers, and one request at a time.
const reviseTimeout = 3 * time.Minute

func (a *app) apply() *cobra.Command {
	var (
		from    sources
		how     revising
		req     pb.ApplyRequest
		maxCost costLimit
		yes     bool
	)
	cmd := &cobra.Command{
		Use:   "apply -f PATH",
		Short: "Store configs and pools, and start rolling them out",
		Long: `Store configs and pools as one new revision, or refuse them all. Pools whose rendered config
changes start to roll it out. Applying the same files again changes nothing. The command prints
each object's result, the revision, and each pool's old and new target, or why the pool is held.
--wait waits for every pool that the objects bear on, even if nothing changed. It cannot be
combined with --dry-run.

An apply is refused if nodes would lose configs that it does not delete, or be left in no pool.
--force overrides that. If standard input, output and error are all a terminal, an apply that
would reboot nodes says how many, and asks first.

--max-cost refuses the apply if the forecast for any node is costlier than the limit. A node
that later finds the change costlier all the same is blocked. The number for --if-revision is
"revision" in the JSON of 'lockstep plan' and 'lockstep status'. A --message has at most 1,024
bytes, and viewers can read it.

A config, a pool and the disruption policy each belong to the last --owner that applied them:

  - An object that another owner applies passes to that owner, with a warning. It counts as
    changed, but no rollout starts for that.
  - An object that is applied with no --owner keeps its owner. If it changes, a warning says
    that the owner may change it back.
  - --prune needs --owner, and deletes that owner's other objects in the same revision. The
    pools worker and master go back to their built-in spec instead, and have no owner.
  - If --prune would delete a pool that has nodes, the whole apply is refused unless you pass
    --force. If another pool names that pool in spec.rollout.after, it is always refused.
    A dry run is refused in the same way.
  - --prune is refused if the input has no objects, so that a generator that prints nothing
    deletes nothing. Use 'lockstep delete' for that.

JSON and YAML have "change", with revision, changed, objects (kind, name, result), pools (name,
previousTarget, target, held, failedBefore) and warnings.` + inputHelp + failedBeforeHelp + waitHelp,
		Example: `  # Apply a folder, and follow the rollout
  lockstep apply -f configs/ -m "Raise the limit of open files" --wait

  # See what would change
  lockstep apply -f chrony.yaml --dry-run

  # In a pipeline: fail unless the fleet is updated within half an hour
  kustomize build | lockstep apply -f - --wait --timeout 30m

  # Also delete what this repository applied before, and no longer has
  lockstep apply -f configs/ --owner fleet-repo --prune

  # Only if no node has to drain or reboot for it
  lockstep apply -f configs/ --max-cost restart

  # Only if nobody else has changed anything since revision 12
  lockstep apply -f configs/ --if-revision 12`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case how.dryRun && how.wait:
				return usageError("--dry-run starts no rollout to --wait for; give one or the other")
			case cmd.Flags().Changed("owner") && req.GetOwner() == "":
				return usageError("--owner is empty; give a name, such as that of the repository")
			case !utf8.ValidString(req.GetMessage()):
				return usageError("--message is not UTF-8")
			case req.GetPrune() && req.GetOwner() == "":
				return usageError("--prune deletes what one owner applied before, so it needs --owner NAME")
			case cmd.Flags().Changed("if-revision") && req.GetIfRevision() < 1:
				return usageError("--if-revision takes a revision's number, from 1 up; `lockstep rollout history` lists them")
			}
			return a.connected(func(ctx context.Context, f *fleet, _ []string) error {
				read, err := a.request(ctx, from)
				if err == nil {
					err = f.checkLimitKnown(ctx, maxCost)
				}
				if err != nil {
					return fmt.Errorf("%w; nothing was changed", err)
				}
				req.Manifests, req.Pins, req.Pool, req.Strict = read.GetManifests(), read.GetPins(), read.GetPool(), read.GetStrict()
				req.SkippedFiles, req.MaxCost = read.GetSkippedFiles(), maxCost.cost()
				if !yes && !how.dryRun && atTerminal() {
					if req.IfRevision, err = a.confirmReboots(ctx, f, &pb.PlanRequest{Apply: &req}); err != nil {
						return fmt.Errorf("%w; nothing was changed", err)
					}
				}
				req.DryRun, how.upload = how.dryRun, time.Duration(proto.Size(&req)>>20)*5*time.Second
				return a.revise(ctx, f, how, func(ctx context.Context) (*pb.Change, error) {
					change, err := f.Apply(ctx, &req)
					if change.GetChanged() && change.GetMessage() == "" && strings.TrimSpace(req.GetMessage()) != "" {
						a.warn("the server is too old to keep --message; upgrade it")
					}
					return change, err
				})
			})(cmd, args)
		},
	}
	a.sourceFlags(cmd, &from, roleUsage)
	a.pinFlags(cmd, &from)
	cmd.Flags().BoolVar(&how.dryRun, "dry-run", false, "check and render on the server, but store nothing")
	cmd.Flags().Int32Var(&req.IfRevision, "if-revision", 0, "refuse unless `N` is the latest revision")
	must(cmd.RegisterFlagCompletionFunc("if-revision", a.complete(revisionNumbers)))
	a.nameFlag(cmd, &req.Owner, "owner", "record that the objects belong to `NAME`, such as a repository", ownerNames)
	cmd.Flags().StringVarP(&req.Message, "message", "m", "", "keep `TEXT` with the revision, to say why it was made")
	noCompletion(cmd, "message")
	cmd.Flags().BoolVar(&req.Prune, "prune", false, "delete the objects of --owner that the input lacks")
	cmd.Flags().BoolVar(&req.Force, "force", false, "go ahead even if nodes lose configs or their pool")
	maxCostFlag(cmd, &maxCost, "refuse a change that may cost any node more than this")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before nodes reboot")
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
	a.warnOfFailures(change)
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

func (a *app) warnOfFailures(change *pb.Change) {
	for _, p := range change.GetPools() {
		if p.GetFailedBefore() != "" {
			a.warn(fmt.Sprintf("pool %s: %s has failed before, on %s; those failures still count against maxFailures. "+
				"If their cause is mended, `lockstep rollout retry %[1]s` forgets them; if not, apply a fix",
				p.GetName(), p.GetTarget(), p.GetFailedBefore()))
		}
	}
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
