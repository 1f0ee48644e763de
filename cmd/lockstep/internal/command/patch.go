package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// surveyTime is how long a dry run waits for the nodes, unless --timeout says otherwise.
	surveyTime    = 2 * time.Minute
	maxSurveyTime = time.Hour
)

func (a *app) rolloutPatch() *cobra.Command {
	var (
		req         pb.PatchPoolsRequest
		how         waiting
		dryRun, yes bool
	)
	cmd := &cobra.Command{
		Use:   "patch POOL...",
		Short: "Upgrade the installed packages of pools' nodes, a few nodes at a time",
		Long: `Upgrade the packages that the nodes of up to 24 pools have installed, as an update would go:
under each pool's limits, steps, windows and order among pools, and with its health checks.
Later nodes get the versions that the first one got. A node that fails goes back to the versions
that it had. Held packages, and packages whose version a config gives, are left alone.

The patch starts in all of the pools or in none. It is refused while one of them has a rolling
reboot or another patch under way. The command warns if nodes run unattended-upgrades or
dnf-automatic, and if no node has a --package. That flag can be given 100 times.

A node is blocked if an old version cannot be had for a rollback, or if a new kernel would have
no fallback at boot. --allow-irreversible lets such a node go on.

--dry-run asks the nodes what would change and at what cost, and groups the nodes that give the
same answer. It names the nodes that are blocked, held or offline. It waits for 2 minutes, or
for a --timeout of up to an hour, and exits 1 if a connected node has not answered by then.

--cancel withdraws the patch, or its undo. Nodes that have started finish, and nodes that have
the patch keep it. --undo takes back the patch that is under way, or else the last patch that
changed a node. It names the pools in which no node has that patch. If no pool has such a node,
it only cancels the patch, or fails if there is none to cancel. Both flags also cancel any patch
in the pools that follow the named ones by spec.rollout.after.

JSON and YAML have pools, alsoCancelled and updaters (unit, nodes). With --dry-run they have the
list "groups", beside held, offline, unanswered, unknownPackages and updaters. A group has nodes,
changes (name, before, after, fixed), cost and obstacle.` + waitHelp,
		Example: `  # What would change, and what would it cost?
  lockstep rollout patch staging production --dry-run

  lockstep rollout patch staging production --security --wait
  lockstep rollout patch web --package openssl --package libssl3

  # Take the last patch back, whether or not it has finished
  lockstep rollout patch staging production --undo`,
		Args:              arguments,
		ValidArgsFunction: a.complete(poolNames),
		PreRunE:           func(*cobra.Command, []string) error { return checkPatchFlags(&req, how, dryRun) },
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			req.Pools = args
			if dryRun {
				return a.survey(ctx, f, &req, how)
			}
			if !yes && !req.GetCancel() && atTerminal() {
				if err := a.confirm(ctx, "A change of the kernel, libc or systemd reboots a node, as --dry-run shows. Go ahead?"); err != nil {
					return err
				}
			}
			return a.patch(ctx, f, &req, how)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&req.Security, "security", false, "take only the upgrades that the distribution marks as for security")
	flags.StringArrayVar(&req.Packages, "package", nil, "upgrade only the package `NAME`, and what it needs (repeatable)")
	flags.BoolVar(&req.AllowIrreversible, "allow-irreversible", false, "go on where the upgrade could not be rolled back")
	flags.BoolVar(&dryRun, "dry-run", false, "ask the nodes what would change, and change nothing")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask on a terminal")
	flags.BoolVar(&req.Cancel, "cancel", false, "withdraw the patch that is under way")
	flags.BoolVar(&req.Undo, "undo", false, "take back the last patch")
	must(cmd.RegisterFlagCompletionFunc("package", a.complete(packageNames)))
	how.flags(cmd)
	outputFlag(cmd, &how.output)
	return cmd
}

func checkPatchFlags(req *pb.PatchPoolsRequest, how waiting, dryRun bool) error {
	chooses := req.GetSecurity() || len(req.GetPackages()) > 0 || req.GetAllowIrreversible()
	switch {
	case req.GetCancel() && req.GetUndo():
		return usageError("--undo also cancels the patch; leave out --cancel")
	case (req.GetCancel() || req.GetUndo()) && chooses:
		return usageError("--cancel and --undo are for the whole patch; leave out --security, --package and --allow-irreversible")
	case dryRun && req.GetCancel():
		return usageError("--cancel changes no package, so there is nothing to ask the nodes; leave out --dry-run")
	case dryRun && how.wait:
		return usageError("--dry-run starts no rollout to wait for; leave out --wait")
	case dryRun && how.timeout > maxSurveyTime:
		return usageError("--dry-run waits for an hour at most; give a shorter --timeout")
	}
	for _, name := range req.GetPackages() {
		if err := pkgname.Check(name); err != nil {
			return usageError("--package: " + err.Error())
		}
	}
	return nil
}

func (a *app) patch(ctx context.Context, f *fleet, req *pb.PatchPoolsRequest, how waiting) error {
	var resp *pb.PatchPoolsResponse
	err := f.within(ctx, min(cmp.Or(how.timeout, callTimeout), callTimeout), func(ctx context.Context) (err error) {
		resp, err = f.Admin().PatchPools(ctx, req)
		return err
	})
	if errors.Is(err, errNoAnswer) {
		return fmt.Errorf("%w; `lockstep status` tells whether a patch is under way", err)
	} else if err != nil {
		return err
	}
	for _, p := range resp.GetPools() {
		if slices.Contains(resp.GetNothingToUndo(), p.GetName()) {
			a.warn("nothing is undone in pool " + p.GetName() + ", where no node has the last patch; none will take it now")
		} else {
			a.patching(req, p, how.output)
		}
	}
	a.warnOfUnknownPackages(resp.GetUnknownPackages())
	for _, pool := range resp.GetAlsoCancelled() {
		a.warn(fmt.Sprintf("the patch is cancelled in pool %[1]s too, which comes later; "+
			"if nodes there have it, `lockstep rollout patch %[1]s --undo` takes it back", pool))
	}
	if !req.GetCancel() {
		a.warnOfUpdaters(resp.GetUpdaters())
	}
	if how.wait {
		var last []*pb.Pool
		if last, err = a.await(ctx, f, how, each(resp.GetPools(), (*pb.Pool).GetName), time.Time{}); last[0].GetSpec() != nil {
			resp.Pools = last
		}
	}
	if how.output.structured() {
		return errors.Join(err, a.encode(how.output, resp))
	}
	return err
}

func (a *app) patching(req *pb.PatchPoolsRequest, p *pb.Pool, output format) {
	say, pool := a.say, "pool "+p.GetName()+": "
	if output.structured() {
		say = a.note
	}
	switch {
	case req.GetCancel():
		say(pool + "patch cancelled; nodes that have it keep it, until --undo")
		if n := int(p.GetUpdatingCount()); n > 0 {
			a.note(text.Count(n, "node") + " that had started will finish")
		}
		return
	case p.GetNodeCount() == 0:
		say(pool + "nothing to patch: " + p.GetMessage())
		return
	case req.GetUndo():
		say(pool + "undo of the last patch started")
	default:
		say(pool + "patch started")
	}
	if p.GetPaused() || p.GetHalted() {
		a.warn("no node starts yet: " + p.GetMessage())
	}
}

func (a *app) warnOfUnknownPackages(names []string) {
	for _, name := range names {
		a.warn("no node of these pools has reported the package " + name + "; `lockstep get packages` lists what they have")
	}
}

func (a *app) warnOfUpdaters(updaters []*pb.Updater) {
	for _, u := range updaters {
		remedy := "gives that unit `enabled: false`"
		if strings.HasPrefix(u.GetUnit(), "unattended-upgrades") { // apt's timer runs it, whether or not the unit is enabled.
			remedy = "has `packages: [{name: unattended-upgrades, absent: true}]`"
		}
		a.warn(fmt.Sprintf("%s upgrades packages by itself on %s (%s), with no steps, health checks or rollback; "+
			"turn it off with a config that %s", u.GetUnit(), text.Count(len(u.GetNodes()), "node"), text.Some(u.GetNodes(), 3, ", "), remedy))
	}
}

func (a *app) survey(ctx context.Context, f *fleet, req *pb.PatchPoolsRequest, how waiting) error {
	wait := cmp.Or(how.timeout, surveyTime)
	if a.screen != nil {
		a.note("asking the nodes, for up to " + wait.String())
	}
	var resp *pb.SurveyPoolsResponse
	err := f.within(ctx, wait+callTimeout, func(ctx context.Context) (err error) {
		resp, err = f.Admin().SurveyPools(ctx, &pb.SurveyPoolsRequest{Patch: req, Timeout: durationpb.New(wait)})
		return err
	})
	if err != nil {
		return err
	}
	if how.output.structured() {
		err = a.encode(how.output, resp)
	} else {
		show.Survey(a.stdout, resp)
	}
	a.warnOfUnknownPackages(resp.GetUnknownPackages())
	a.warnOfUpdaters(resp.GetUpdaters())
	if silent := resp.GetUnanswered(); err == nil && len(silent) > 0 {
		return fmt.Errorf("%s did not answer in %s; give a longer --timeout, or look at `lockstep get nodes %s`",
			text.Count(len(silent), "node"), wait, silent[0])
	}
	return err
}
