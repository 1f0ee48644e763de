package update

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// maxReboots bounds the tries to boot what was staged, which a power cut can lose.
const maxReboots = 3

// replan looks at the machine again, since it may have changed while the node waited. The attempt may get cheaper, but
// never costlier.
func (u *Updater) replan(ctx context.Context, a *journal.Attempt) (*resource.Plan, error) {
	p, err := u.Workspace.Plan(ctx, a, u.options(*a))
	if err != nil {
		return nil, err
	}
	if p.Cost > a.Cost {
		return nil, fmt.Errorf("the plan grew costlier: %s", p.Why)
	}
	if a.Phase < phase.Rebooting {
		a.Cost = max(p.Cost, pb.Cost_COST_WRITE)
	}
	return p, nil
}

func (u *Updater) takeGrant(ctx context.Context, a journal.Attempt) error {
	assigned, _ := u.Link.Assignment()
	if !granted(a, assigned) {
		return link.ErrOffline
	}
	a.Cost, a.Policy = min(a.Cost, assigned.GetGrant().GetCost()), policyOf(assigned)
	var unhealthy string
	p, err := u.replan(ctx, &a)
	if err == nil {
		unhealthy, err = u.baseline(ctx, &a, p)
	}
	if s, _ := u.Journal.Read(); err == nil && unhealthy != "" && s.Unhealthy == "" {
		err = fmt.Errorf("the slot was granted to a healthy node, and now %s", unhealthy)
	}
	step := stage
	if err == nil && a.Cost >= pb.Cost_COST_DRAIN {
		step = drain
		a.Units, err = u.snapshot(ctx, a, p)
	}
	if err != nil {
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_STAGE, err)
	}
	u.Log.Info(phase.Name(phase.Granted), "config", a.Target.Name)
	return u.advance(step, func(s *journal.State) {
		n := &s.Attempt
		n.Phase, n.Cost, n.Plan, n.Policy = phase.Granted, a.Cost, a.Plan, a.Policy
		n.Baseline, n.Drained = a.Baseline, a.Drained || step == drain
	})
}

func (u *Updater) stage(ctx context.Context, a journal.Attempt) error {
	p, err := u.replan(ctx, &a)
	if s, _ := u.Journal.Read(); err == nil && a.DrainBoot != "" && s.UnmetBaseline == nil {
		a.FailingDrained, _, err = u.failingChecks(ctx, a, p)
	}
	if err != nil {
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_STAGE, err)
	}
	if err := u.Machine.Stage(ctx, p); err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_STAGE, err)
	}
	step := arm
	if a.Cost == pb.Cost_COST_REBOOT {
		step = preReboot
	}
	return u.advance(step, func(s *journal.State) {
		s.Attempt.Cost, s.Attempt.Plan, s.Attempt.FailingDrained = a.Cost, a.Plan, a.FailingDrained
		u.reach(s, journal.Ack{Phase: phase.Staged})
	})
}

func (u *Updater) preReboot(ctx context.Context, a journal.Attempt) error {
	err := u.within(ctx, a, drainTimeout, nil, func(ctx context.Context) error { return runHooks(ctx, u.hooks(a), hooks.PreReboot) })
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_PRE_REBOOT, err)
	}
	return u.advance(arm, func(s *journal.State) { u.reach(s, journal.Ack{Phase: phase.Rebooting}) })
}

// arm is the last look before the switch. The undo copies and the snapshot that it takes are the ones that a rollback uses, so
// an edit made while the node waited for its receipt is not lost.
func (u *Updater) arm(ctx context.Context, a journal.Attempt) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	if a.Cost >= pb.Cost_COST_DRAIN && boot != a.DrainBoot {
		return u.advance(drain, nil) // An unplanned reboot may have brought the workloads back.
	}
	p, err := u.replan(ctx, &a)
	if err == nil {
		a.Units, err = u.snapshot(ctx, a, p)
	}
	if err != nil {
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_STAGE, err)
	}
	u.Machine.Release(p) // What an earlier attempt left must not pass for this one's.
	if err := u.Machine.Guard.Arm(ctx); err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_STAGE, fmt.Errorf("arming the rollback: %w", err))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	policy, confinement := policyOf(u.policy(a)), u.Machine.Guard.Confinement()
	step := switchOver
	if p.Packages != nil {
		step = makeWay
	}
	return u.advance(step, func(s *journal.State) {
		if p.BeyondFirstFormat() {
			s.Format = journal.PackageFormat
		}
		n := &s.Attempt
		n.Unseen = true
		n.Plan, n.Ledger, n.Policy = a.Plan, a.Ledger, policy
		n.Units, n.Confinement = a.Units, confinement
		n.SwitchBoot, n.SeenBoot = boot, boot
	})
}

func (u *Updater) switchOver(ctx context.Context, a journal.Attempt) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	p, units, err := u.load(ctx, a)
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	if p.OS == nil { // Files that go with another OS wait for the shutdown.
		u.stopEarly(ctx, a, units, p.Losing())
		if err := u.Machine.Apply(ctx, p); err != nil {
			return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
		}
		if err := u.Machine.Check(ctx, p); err != nil {
			return u.fail(ctx, pb.FailureReason_FAILURE_REASON_MISMATCH, fmt.Errorf("after the switch, %w", err))
		}
		if err := u.checkFiles(ctx, a, p); err != nil {
			return u.fail(ctx, pb.FailureReason_FAILURE_REASON_CHECK, err)
		}
		if err := u.Machine.ReleaseUnits(p); err != nil {
			return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
		}
	}
	if a.Cost < pb.Cost_COST_REBOOT {
		return u.advance(act, func(s *journal.State) {
			s.Attempt.Written, s.Attempt.Unseen = true, false
			if p.Packages != nil { // A boot before this point came too early to stand in for any action.
				s.Attempt.SwitchBoot = boot
			}
		})
	}
	return u.advance(reboot, func(s *journal.State) {
		s.Attempt.RebootFrom, s.Attempt.Reboots, s.Attempt.Written = boot, a.Reboots+1, p.OS == nil
		s.Attempt.Unseen = false
	})
}

func (u *Updater) checkFiles(ctx context.Context, a journal.Attempt, p *resource.Plan) error {
	if len(p.Checks) == 0 {
		return nil
	}
	return u.within(ctx, a, healthTimeout, nil, func(ctx context.Context) error { return u.Machine.RunChecks(ctx, p) })
}

func (u *Updater) reboot(ctx context.Context, a journal.Attempt) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	p, err := u.Workspace.Stored(ctx, a)
	switch {
	case err != nil:
	case boot == a.RebootFrom:
		err = u.leave(ctx, p)
	case host.SameKernel(boot, a.RebootFrom): // A soft reboot has tried nothing, and so uses up no try.
		return u.advance(switchOver, func(s *journal.State) { s.Attempt.Reboots-- })
	default:
		if err = u.Machine.CheckBoot(ctx, p); err == nil {
			return u.advance(act, nil)
		}
		if fellBack, unknown := u.Machine.Loader.FellBack(ctx); fellBack {
			err = fmt.Errorf("the trial boot did not come up, and the boot loader fell back: %w", err)
		} else if unknown == nil && a.Reboots < maxReboots {
			return u.advance(switchOver, nil)
		}
	}
	return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
}

// act carries out the plan's actions, or after a reboot those that the boot has left undone.
func (u *Updater) act(ctx context.Context, a journal.Attempt) error {
	u.awaitBoot(ctx, a)
	p, units, err := u.load(ctx, a)
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	if p.OS != nil { // The files came with the boot.
		if err := u.checkFiles(ctx, a, p); err != nil {
			return u.fail(ctx, pb.FailureReason_FAILURE_REASON_CHECK, err)
		}
	}
	actions := p.Steps()
	var now host.Units // A look at all units is slow, so the first action uses Begin's if nothing comes between them.
	if s, _ := u.Journal.Read(); len(actions) > 0 || s.UnmetBaseline != nil {
		if now = units.Begin(ctx, s.UnmetBaseline != nil); now == nil || activate.AnyStarting(now) {
			u.awaitJobs(ctx, a, units) // The daemon may have been restarted while it waited for one.
			now = nil
		}
	}
	err = u.within(ctx, a, healthTimeout, u.jobsAtWork(ctx, a, units), func(ctx context.Context) error {
		for i := a.Acted; i < len(actions); i++ {
			if err := u.perform(ctx, p, units, actions[i], now); err != nil {
				return err
			}
			now = nil
			u.Journal.Note(func(s *journal.State) { s.Attempt.Acted = i + 1 })
		}
		return nil
	})
	switch {
	case err != nil:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	case p.RestartsDaemon && !units.Rebooted:
		return u.advance(restartDaemon, func(s *journal.State) { s.Attempt.Process = u.Process })
	}
	return u.advance(verify, nil)
}

// restartDaemon proves that the daemon starts from its changed unit. If it does not, the guard rolls back.
func (u *Updater) restartDaemon(ctx context.Context, a journal.Attempt) error {
	if err := u.restartSelf(ctx, a); err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	return u.advance(verify, nil)
}

// restartSelf returns nil only in a later run than a.Process.
func (u *Updater) restartSelf(ctx context.Context, a journal.Attempt) error {
	if a.Process != u.Process || u.Machine.Daemon == nil {
		return nil
	}
	u.Log.Info("restarting the daemon")
	if err := u.Machine.Systemd.Restart(ctx, u.Machine.Daemon.Unit); err != nil {
		return err
	}
	return errors.New("the daemon's unit restarted, and this process is still there")
}
