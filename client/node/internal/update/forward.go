package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// staleBaseline is the age at which the health checks are run again before the update.
	staleBaseline = 5 * time.Minute
	// maxReboots bounds the tries to boot what was staged, which a power cut can lose.
	maxReboots = 3
)

// replan looks at the machine again, since it may have changed while the node waited. The attempt may get cheaper, but
// never costlier.
func (u *Updater) replan(ctx context.Context, a *journal.Attempt) (*change.Plan, error) {
	p, err := u.plan(ctx, a)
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
	p, err := u.replan(ctx, &a)
	if err == nil && u.Clock.Now().Sub(a.Checked).Abs() > staleBaseline {
		err = u.baseline(ctx, &a, p)
	}
	if err != nil {
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_STAGE, err)
	}
	step := stage
	if a.Cost >= pb.Cost_COST_DRAIN {
		step, a.Drained = drain, true
	}
	u.Log.Info(phase.Name(phase.Granted), "config", a.Target.Name)
	return u.advance(step, func(s *journal.State) {
		n := &s.Attempt
		n.Phase, n.Cost, n.Plan, n.Policy, n.Failing, n.Drained = phase.Granted, a.Cost, a.Plan, a.Policy, a.Failing, a.Drained
	})
}

func (u *Updater) drain(ctx context.Context, a journal.Attempt) error {
	err := u.within(ctx, a, drainTimeout, func(ctx context.Context) error {
		return u.insist(ctx, pb.Problem_PROBLEM_DRAIN_FAILING, a.Target.Name, func() error { return u.tryDrain(ctx, a) })
	})
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_DRAIN, err)
	}
	return u.endDrain(ctx, a)
}

func (u *Updater) endDrain(ctx context.Context, _ journal.Attempt) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	return u.advance(stage, func(s *journal.State) {
		s.Attempt.DrainBoot = boot
		reach(s, journal.Ack{Phase: phase.Drained})
	})
}

func (u *Updater) stage(ctx context.Context, a journal.Attempt) error {
	p, err := u.replan(ctx, &a)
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
		s.Attempt.Cost, s.Attempt.Plan = a.Cost, a.Plan
		reach(s, journal.Ack{Phase: phase.Staged})
	})
}

func (u *Updater) preReboot(ctx context.Context, a journal.Attempt) error {
	if err := u.within(ctx, a, drainTimeout, func(ctx context.Context) error { return u.hooks(a).RunAll(ctx, hooks.PreReboot) }); err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_PRE_REBOOT, err)
	}
	return u.advance(arm, func(s *journal.State) { reach(s, journal.Ack{Phase: phase.Rebooting}) })
}

// arm is the last look before the switch. The undo copies that it takes are the ones that a rollback uses, so an edit
// made while the node waited for its receipt is not lost.
func (u *Updater) arm(ctx context.Context, a journal.Attempt) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	if a.Cost >= pb.Cost_COST_DRAIN && boot != a.DrainBoot {
		return u.advance(drain, nil) // An unplanned reboot may have brought the workloads back.
	}
	if _, err := u.replan(ctx, &a); err != nil {
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_STAGE, err)
	}
	if err := u.Machine.Guard.Arm(ctx); err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_STAGE, fmt.Errorf("arming the rollback: %w", err))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	policy := policyOf(u.policy(a))
	return u.advance(switchOver, func(s *journal.State) {
		s.Attempt.Plan, s.Attempt.Ledger, s.Attempt.Policy = a.Plan, a.Ledger, policy
		s.Attempt.SwitchBoot, s.Attempt.SeenBoot = boot, boot
	})
}

func (u *Updater) switchOver(ctx context.Context, a journal.Attempt) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	p, err := u.Planner.Stored(ctx, a)
	if err == nil && p.OS == nil { // Files that go with another OS wait for the shutdown.
		err = u.Machine.Apply(ctx, p)
	}
	switch {
	case err != nil:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	case a.Cost == pb.Cost_COST_REBOOT:
		return u.advance(reboot, func(s *journal.State) { s.Attempt.RebootFrom, s.Attempt.Reboots = boot, a.Reboots+1 })
	}
	return u.advance(activate, nil)
}

func (u *Updater) activate(ctx context.Context, a journal.Attempt) error {
	p, err := u.Planner.Stored(ctx, a)
	if err == nil {
		err = u.within(ctx, a, healthTimeout, func(ctx context.Context) error { return u.Machine.Activate(ctx, p, map[disruption.Action]bool{}) })
	}
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	if p.RestartsDaemon {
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
	return cmp.Or(u.Machine.Systemd.Restart(ctx, u.Machine.Daemon.Unit), errors.New("the daemon's unit restarted, and this process is still there"))
}

func (u *Updater) reboot(ctx context.Context, a journal.Attempt) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	p, err := u.Planner.Stored(ctx, a)
	switch {
	case err != nil:
	case boot == a.RebootFrom:
		err = u.leave(ctx, p)
	default:
		if err = u.Machine.CheckBoot(ctx, p); err == nil {
			return u.advance(verify, nil)
		}
		if fellBack, unknown := u.Machine.Loader.FellBack(ctx); fellBack {
			err = fmt.Errorf("the trial boot did not come up, and the boot loader fell back: %w", err)
		} else if unknown == nil && a.Reboots < maxReboots {
			return u.advance(switchOver, nil)
		}
	}
	return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
}

// leave reboots into a plan's system, and returns only with an error.
func (u *Updater) leave(ctx context.Context, p *change.Plan) error {
	if err := cmp.Or(u.Machine.PrepareBoot(ctx, p), ctx.Err()); err != nil {
		return err
	}
	if err := u.Journal.Update(func(s *journal.State) { s.Attempt.Leaving = true }); err != nil {
		return err
	}
	u.Log.Info("rebooting")
	return u.Machine.Boot.Reboot(ctx)
}

func (u *Updater) verify(ctx context.Context, a journal.Attempt) error {
	u.awaitBoot(ctx, a)
	p, err := u.Planner.Stored(ctx, a)
	if err == nil {
		err = u.Machine.Check(ctx, p)
	}
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_MISMATCH, fmt.Errorf("after the switch, %w", err))
	}
	err = u.within(ctx, a, healthTimeout, func(ctx context.Context) error {
		healthy := func() error {
			if err := u.hooks(a).RunAll(ctx, hooks.Health, a.Failing...); err != nil {
				return err
			}
			if err := u.Machine.CheckServices(ctx, p); err != nil {
				return err
			}
			if boot, err := u.Machine.Boot.ID(ctx); err != nil || boot != a.SwitchBoot {
				return err // A boot need not start what was reloaded.
			}
			return u.Machine.CheckReloaded(ctx, p)
		}
		report := u.reporter(pb.Problem_PROBLEM_NOT_HEALTHY_YET, a.Target.Name)
		return u.retry(ctx, lastHealthRetry, healthy, func(err error) {
			if !errors.Is(err, change.ErrJustStarted) {
				report(err)
			}
		})
	})
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNHEALTHY, err)
	}
	// A connection from before the switch, or from early in the boot, proves nothing: a new firewall lets it live on.
	u.Link.Redial()
	return u.advance(confirm, func(s *journal.State) { reach(s, journal.Ack{Phase: phase.Verified}) })
}

// awaitBoot lets the machine start its units, one of which may yet cut the network. A boot that never finishes may be
// nothing new, so it waits no longer than a health check would.
func (u *Updater) awaitBoot(ctx context.Context, a journal.Attempt) {
	ctx, cancel := u.timeout(ctx, u.limit(a, healthTimeout))
	defer cancel()
	for {
		if booting, err := u.Machine.Systemd.Booting(ctx); err != nil || !booting || !u.Clock.Sleep(ctx, firstRetry) {
			return
		}
	}
}

// confirm waits to be interrupted by the receipt for Verified.
func (u *Updater) confirm(ctx context.Context, a journal.Attempt) error {
	return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNCONFIRMED, u.within(ctx, a, confirmTimeout, func(ctx context.Context) error {
		for u.Clock.Sleep(ctx, time.Hour) {
			u.Log.Warn("still waiting for a server to confirm the update")
		}
		return errors.New("no server confirmed the update, which may have cut the network")
	}))
}

// keep makes the target the node's config for good.
func (u *Updater) keep(ctx context.Context, a journal.Attempt) error {
	p, err := u.Planner.Stored(ctx, a)
	if err == nil {
		err = u.Machine.CheckBoot(ctx, p)
	}
	if err == nil {
		err = u.Machine.KeepBoot(ctx, p)
	}
	if err != nil {
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	return u.advance(undrain, func(s *journal.State) {
		s.Current, s.Former, s.Ledger, s.Drifted, s.Attempt.Outcome = a.Target, journal.Ref{}, a.Ledger, nil, phase.Done
		if s.Unhealthy = ""; len(a.Failing) > 0 {
			s.Unhealthy = tidy(strings.Join(a.Failing, ", ") + " failed before the update")
		}
		s.Services = p.Services()
	})
}
