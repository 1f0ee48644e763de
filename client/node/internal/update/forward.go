package update

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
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
	if err == nil && time.Since(a.Checked).Abs() > staleBaseline {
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
	if p.OS != nil {
		if err := u.Machine.OS.Stage(ctx, p.OS.After); err != nil {
			return u.fail(ctx, pb.FailureReason_FAILURE_REASON_STAGE, fmt.Errorf("staging the OS: %w", err))
		}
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
	if err := ctx.Err(); err != nil {
		return err
	}
	policy := policyOf(u.policy(a))
	return u.advance(switchOver, func(s *journal.State) {
		s.Attempt.Plan, s.Attempt.Ledger, s.Attempt.Policy, s.Attempt.SwitchBoot = a.Plan, a.Ledger, policy, boot
	})
}

func (u *Updater) switchOver(ctx context.Context, a journal.Attempt) error {
	u.switched = true
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	p, err := u.storedPlan(ctx, a)
	if err == nil {
		err = u.Machine.Apply(ctx, p)
	}
	switch {
	case err != nil:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	case a.Phase == phase.Rebooting:
		return u.advance(reboot, func(s *journal.State) { s.Attempt.RebootFrom, s.Attempt.Reboots = boot, 1 })
	}
	return u.advance(activate, nil)
}

func (u *Updater) activate(ctx context.Context, a journal.Attempt) error {
	u.switched = true
	p, err := u.storedPlan(ctx, a)
	if err == nil {
		err = u.within(ctx, a, healthTimeout, func(ctx context.Context) error { return u.Machine.Activate(ctx, p) })
	}
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	return u.advance(verify, nil)
}

func (u *Updater) reboot(ctx context.Context, a journal.Attempt) error {
	p, err := u.storedPlan(ctx, a)
	if err == nil {
		err = u.bootInto(ctx, a, p)
	}
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	return u.advance(verify, nil)
}

// bootInto returns nil only in a later boot than a.RebootFrom that has the plan's kernel arguments and OS.
func (u *Updater) bootInto(ctx context.Context, a journal.Attempt, p *change.Plan) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	if boot != a.RebootFrom {
		if err := u.Machine.CheckBoot(ctx, p); err == nil || a.Reboots >= maxReboots {
			return err
		}
		if err := u.Journal.Update(func(s *journal.State) { s.Attempt.RebootFrom, s.Attempt.Reboots = boot, a.Reboots+1 }); err != nil {
			return err
		}
	}
	if err := u.Machine.PrepareBoot(ctx, p); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	u.Log.Info("rebooting")
	return u.Machine.Boot.Reboot(ctx)
}

func (u *Updater) verify(ctx context.Context, a journal.Attempt) error {
	p, err := u.storedPlan(ctx, a)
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
			return u.Machine.CheckServices(ctx, p)
		}
		return retry(ctx, lastHealthRetry, healthy, func(err error) { u.Log.Info("not healthy yet", "error", err) })
	})
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNHEALTHY, err)
	}
	if u.switched {
		// A connection from before the switch proves nothing: a new firewall rule, for one, lets it live on.
		u.Link.Redial()
		u.switched = false
	}
	return u.advance(confirm, func(s *journal.State) { reach(s, journal.Ack{Phase: phase.Verified}) })
}

// confirm waits to be interrupted by the receipt for Verified.
func (u *Updater) confirm(ctx context.Context, a journal.Attempt) error {
	return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNCONFIRMED, u.within(ctx, a, confirmTimeout, func(ctx context.Context) error {
		<-ctx.Done()
		return errors.New("no server confirmed the update, which may have cut the network")
	}))
}

// keep makes the target the node's config for good.
func (u *Updater) keep(_ context.Context, a journal.Attempt) error {
	return u.advance(undrain, func(s *journal.State) {
		s.Current, s.Ledger, s.Drifted, s.Attempt.Outcome = a.Target, a.Ledger, nil, phase.Done
	})
}
