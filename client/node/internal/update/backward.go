package update

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// afterRefusal keeps a node that the server refuses from making attempt after attempt.
const afterRefusal = 2 * time.Second

// undoing tries one step of a rollback until it works. Meanwhile the node keeps its slot, and says what is wrong.
func (u *Updater) undoing(ctx context.Context, a journal.Attempt, step func(back *change.Plan) error) error {
	return u.insist(ctx, pb.Problem_PROBLEM_ROLLBACK_FAILING, a.Target.Name, func() error {
		p, err := u.Planner.Stored(ctx, a)
		if err != nil {
			return err
		}
		return step(p.Reverse())
	})
}

// restore puts back all that it can, and goes on to the reloads or the reboot even if that is not everything: what cut
// the network must not stay because of some other path.
func (u *Updater) restore(ctx context.Context, a journal.Attempt) error {
	if a.SwitchBoot == "" {
		return u.advance(discard, nil)
	}
	var boot string
	var unrestored error
	var empty bool
	err := u.undoing(ctx, a, func(back *change.Plan) (err error) {
		// While the new OS runs, the old files wait for the shutdown.
		if unrestored = u.Machine.CheckOS(ctx, back); unrestored == nil {
			u.stopBrought(ctx, a, back)
			unrestored = u.putBack(ctx, back)
		}
		empty = back.Empty()
		boot, err = u.Machine.Boot.ID(ctx)
		return err
	})
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	step := restoreActivate
	if a.Cost == pb.Cost_COST_REBOOT && boot != a.SwitchBoot && !empty { // This boot has read the new files.
		step = restoreReboot
	}
	return u.advance(step, func(s *journal.State) {
		s.Attempt.RebootFrom, s.Attempt.Reboots, s.Attempt.Unrestored = boot, 1, unrestored != nil
	})
}

// stopBrought lets the units that the update brought undo their work, as a firewall does, while their files are still there.
// The old files do not wait long for that: restoreActivate tries again, and tells.
func (u *Updater) stopBrought(ctx context.Context, a journal.Attempt, back *change.Plan) {
	ctx, cancel := context.WithTimeout(ctx, u.patience(a))
	defer cancel()
	_ = u.Machine.StopBrought(ctx, back)
}

// patience is how long a unit's stop may hold up the rest of a rollback.
func (u *Updater) patience(a journal.Attempt) time.Duration { return u.limit(a, healthTimeout) / 4 }

func (u *Updater) putBack(ctx context.Context, back *change.Plan) error {
	return errors.Join(u.Machine.Apply(ctx, back), u.Machine.PrepareBoot(ctx, back))
}

// restoreActivate does not insist for ever. A service that will not reload on the old files was broken before, and the
// node must be free to take the config that mends it.
func (u *Updater) restoreActivate(ctx context.Context, a journal.Attempt) error {
	var message string
	err := u.within(ctx, a, healthTimeout, func(ctx context.Context) error {
		done := map[disruption.Action]bool{}
		return u.undoing(ctx, a, func(back *change.Plan) error {
			return cmp.Or(u.Machine.Activate(ctx, back, done), u.Machine.Revive(ctx, back, u.patience(a)))
		})
	})
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		message = tidy("the old files are back, but " + err.Error())
	}
	step := afterRestoring(a)
	if p, err := u.Planner.Stored(ctx, a); err == nil && p.RestartsDaemon && a.Cost < pb.Cost_COST_REBOOT {
		step = restoreDaemon
	}
	return u.advance(step, func(s *journal.State) { s.Attempt.Message, s.Attempt.Process = message, u.Process })
}

// restoreDaemon has the daemon run from its old unit again. One that cannot be restarted is still there to go on.
func (u *Updater) restoreDaemon(ctx context.Context, a journal.Attempt) error {
	if err := u.restartSelf(ctx, a); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		u.Log.Warn("cannot restart the daemon", "error", err)
	}
	return u.advance(afterRestoring(a), nil)
}

func (u *Updater) restoreReboot(ctx context.Context, a journal.Attempt) error {
	if err := u.undoing(ctx, a, func(back *change.Plan) error { return u.bootBack(ctx, back) }); err != nil {
		return err
	}
	u.awaitBoot(ctx, a)
	if err := ctx.Err(); err != nil {
		return err
	}
	return u.advance(afterRestoring(a), nil)
}

// bootBack returns nil only in a later boot than the attempt's RebootFrom, with the old kernel arguments and OS.
func (u *Updater) bootBack(ctx context.Context, back *change.Plan) error {
	s, _ := u.Journal.Read()
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	if a := s.Attempt; boot != a.RebootFrom {
		if err := u.Machine.CheckBoot(ctx, back); err == nil {
			return u.Machine.PrepareBoot(ctx, back) // If the boot loader fell back by itself, its default is still the new entry.
		} else if a.Reboots >= maxReboots {
			return err
		}
		err := u.Journal.Update(func(s *journal.State) {
			s.Attempt.RebootFrom, s.Attempt.Reboots, s.Attempt.Leaving = boot, a.Reboots+1, false
		})
		if err != nil {
			return err
		}
	}
	return u.leave(ctx, back)
}

func afterRestoring(a journal.Attempt) journal.Step {
	if a.Unrestored {
		return restoreRest
	}
	return undrain
}

// restoreRest insists on what restore could not put back. RolledBack is not said before it is true, so the
// reloads or the reboot then come round again.
func (u *Updater) restoreRest(ctx context.Context, a journal.Attempt) error {
	if err := u.undoing(ctx, a, func(back *change.Plan) error { return u.putBack(ctx, back) }); err != nil {
		return err
	}
	return u.advance(restore, nil)
}

// discard drops what was staged. Nothing live has changed.
func (u *Updater) discard(ctx context.Context, a journal.Attempt) error {
	if p, err := u.Planner.Stored(ctx, a); err == nil && a.Phase >= phase.Drained {
		if err := u.insist(ctx, pb.Problem_PROBLEM_ROLLBACK_FAILING, a.Target.Name, func() error { return u.Machine.Discard(ctx, p) }); err != nil {
			return err
		}
	}
	if a.Refused != "" && !a.Drained && !u.Clock.Sleep(ctx, afterRefusal) {
		return ctx.Err()
	}
	return u.advance(undrain, nil)
}

// undrain puts the node back in service, however long that takes, and ends the attempt. The config that the node runs may
// be what broke the undrain, so in the end it gives way to another target that the node can take, on the same slot.
func (u *Updater) undrain(ctx context.Context, a journal.Attempt) error {
	began, ack := u.Clock.Now(), journal.Ack{Message: a.Message}
	err := u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target.Name, func() error {
		err := u.tryUndrain(ctx, a)
		s, _ := u.Journal.Read()
		assigned, _ := u.Link.Assignment()
		if other, ok := successor(s, assigned); ok && err != nil && u.Clock.Now().Sub(began) > u.limit(a, healthTimeout) {
			if _, blocked := u.prepare(ctx, s, &journal.Attempt{From: s.Current.Name, Target: other, Policy: a.Policy}); blocked == nil {
				ack = journal.Ack{StillDrained: true, Message: "still drained: the undrain keeps failing, and is left to the next attempt"}
				return ctx.Err()
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return u.end(ctx, a, ack)
}

// undrainMeanwhile is for an attempt that has the slot of an earlier one, and waits for its grant. A node that can go back
// into service has no business holding a slot for long: the pool that it waits for may be waiting for that slot.
func (u *Updater) undrainMeanwhile(ctx context.Context, s journal.State) error {
	a, wait := s.Attempt, time.Second // The grant usually comes at once.
	if !s.UndrainOwed {
		wait = u.limit(a, healthTimeout)
	}
	if !u.Clock.Sleep(ctx, wait) {
		return nil
	}
	if err := u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target.Name, func() error { return u.tryUndrain(ctx, a) }); err != nil {
		return err
	}
	return u.advance(undrain, func(s *journal.State) {
		s.Attempt.Drained, s.Attempt.Outcome, s.Attempt.Message = false, phase.Abandoned, "the undrain worked after all, so the slot is given back"
	})
}

// undrainAlone is for an undrain that gave way to a target which the node is not to try after all.
func (u *Updater) undrainAlone(ctx context.Context, s journal.State) error {
	assigned, _ := u.Link.Assignment()
	a := journal.Attempt{From: s.Current.Name, Target: s.Current, Drained: true, Cordoned: true, Policy: policyOf(assigned)}
	if err := u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target.Name, func() error { return u.tryUndrain(ctx, a) }); err != nil {
		return err
	}
	return u.Journal.Update(func(s *journal.State) { s.UndrainOwed, s.Report = false, journal.Report{} })
}

func (u *Updater) end(ctx context.Context, a journal.Attempt, ack journal.Ack) error {
	if err := u.Machine.Guard.Disarm(ctx); err != nil && ctx.Err() == nil {
		u.Log.Warn("cannot stop the guard, which does nothing from here on", "error", err)
	}
	// The outcome is settled, so neither the plan nor its undo copies are needed again.
	s, _ := u.Journal.Read()
	u.Planner.Sweep(ctx, s, a.Target)
	return u.advance(rest, func(s *journal.State) {
		ack.Phase, ack.Failing, s.UndrainOwed = a.Outcome, a.Failing, ack.StillDrained
		reach(s, ack)
		s.Attempt, s.Last = journal.Attempt{}, journal.Ending{Target: a.Target.Name, Phase: a.Outcome, Message: cmp.Or(a.Failure, ack.Message)}
	})
}
