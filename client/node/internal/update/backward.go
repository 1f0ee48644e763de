package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// afterRefusal keeps a node that the server refuses from making attempt after attempt.
const afterRefusal = 2 * time.Second

// undoing tries one step of a rollback until it works. Meanwhile the node keeps its slot, and says what is wrong.
func (u *Updater) undoing(ctx context.Context, a journal.Attempt, step func(back *resource.Plan, units *activate.Activation) error) error {
	return u.insist(ctx, pb.Problem_PROBLEM_ROLLBACK_FAILING, a.Target, func() error {
		p, units, err := u.load(ctx, a)
		if err != nil {
			return err
		}
		return step(p.Reverse(), units)
	})
}

// restore puts back all that it can, and goes on to the reloads or the reboot even if that is not everything: what cut
// the network must not stay because of some other path.
func (u *Updater) restore(ctx context.Context, a journal.Attempt) error {
	if a.SwitchBoot == "" {
		return u.advance(discard, nil)
	}
	if a.Brought == nil {
		return u.turnBack(ctx, a)
	}
	var unrestored error
	var empty, packages bool
	err := u.undoing(ctx, a, func(back *resource.Plan, units *activate.Activation) error {
		// While the new OS runs, the old files wait for the shutdown.
		if unrestored = u.Machine.CheckOS(ctx, back); unrestored == nil {
			u.stopEarly(ctx, a, units, back.Brought)
			unrestored = u.putBack(ctx, back)
		}
		empty, packages = back.Empty(), back.Packages != nil
		return nil
	})
	switch {
	case err != nil || ctx.Err() != nil:
		return errors.Join(err, ctx.Err())
	case packages && unrestored == nil:
		return u.advance(restorePackages, func(s *journal.State) { s.Attempt.FilesBack = true })
	}
	return u.leaveRestore(ctx, a, empty, unrestored)
}

// leaveRestore goes on to what makes the old files take effect.
func (u *Updater) leaveRestore(ctx context.Context, a journal.Attempt, empty bool, unrestored error) error {
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	step := restoreActivate
	if a.Cost == pb.Cost_COST_REBOOT && boot != a.SwitchBoot && !empty { // This boot has read the new files.
		step = restoreReboot
	}
	return u.advance(step, func(s *journal.State) {
		n := &s.Attempt
		n.RebootFrom, n.Reboots, n.Unrestored, n.Message = boot, 1, unrestored != nil, a.Message
		n.Unseen = a.Unseen && boot == a.SwitchBoot
	})
}

// turnBack begins a rollback, while the new files are still in place. It notes which units run for the update alone, and which
// of them it is about to cut short.
func (u *Updater) turnBack(ctx context.Context, a journal.Attempt) error {
	brought := []string{}
	if p, units, err := u.load(ctx, a); err == nil {
		if err := u.awaitPackages(ctx, a, p); err != nil {
			return err
		}
		if a.InService {
			u.drainForRollback(ctx, a, p)
		}
		if a.Reason != pb.FailureReason_FAILURE_REASON_RELEASED && !u.brief {
			u.awaitJobs(ctx, a, units)
		}
		if starting, _ := units.Starting(ctx, 0); len(starting) > 0 {
			a.Message = u.tidy("the rollback stopped what had not finished starting: " + strings.Join(starting, ", "))
		}
		if now, err := units.Look(ctx); err == nil {
			a.Units, brought = activate.BeforeRollback(units.Before, now, units.Touched)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return u.advance(restore, func(s *journal.State) {
		s.Attempt.Units, s.Attempt.Brought, s.Attempt.Message = a.Units, brought, a.Message
	})
}

func (u *Updater) putBack(ctx context.Context, back *resource.Plan) error {
	err := u.Machine.Apply(ctx, back)
	if err == nil {
		err = u.Machine.Check(ctx, back)
	}
	if back.Packages != nil { // The boot loader's entries come with the packages.
		return err
	}
	return errors.Join(err, u.Machine.PrepareBoot(ctx, back))
}

func (u *Updater) restoreReboot(ctx context.Context, a journal.Attempt) error {
	u.awaitFailureLog(ctx)
	err := u.undoing(ctx, a, func(back *resource.Plan, _ *activate.Activation) error { return u.bootBack(ctx, back) })
	if err != nil {
		return err
	}
	return u.advance(restoreActivate, nil)
}

// bootBack returns nil only after a real reboot since the attempt's RebootFrom, with the old kernel arguments and OS.
func (u *Updater) bootBack(ctx context.Context, back *resource.Plan) error {
	s, _ := u.Journal.Read()
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil {
		return err
	}
	a := s.Attempt
	if !host.SameKernel(boot, a.RebootFrom) {
		if err := u.Machine.CheckBoot(ctx, back); err == nil {
			return u.Machine.PrepareBoot(ctx, back) // If the boot loader fell back by itself, its default is still the new entry.
		} else if a.Reboots >= maxReboots {
			return err
		}
		a.Reboots++
	}
	if boot != a.RebootFrom {
		err := u.Journal.Update(func(s *journal.State) {
			s.Attempt.RebootFrom, s.Attempt.Reboots, s.Attempt.Leaving = boot, a.Reboots, false
		})
		if err != nil {
			return err
		}
	}
	return u.leave(ctx, back)
}

// restoreActivate makes one try at all that the units need, so that a server can be reached again. It is restoreVerify that
// insists.
func (u *Updater) restoreActivate(ctx context.Context, a journal.Attempt) error {
	u.awaitBoot(ctx, a)
	step := afterRestoring(a)
	a.Repeated = 0
	err := u.undoing(ctx, a, func(back *resource.Plan, units *activate.Activation) error {
		if back.RestartsDaemon && a.Cost < pb.Cost_COST_REBOOT {
			step = restoreDaemon
		}
		units.Begin(ctx, false)
		a.Repeated, _ = u.repeat(ctx, a, back, units, true)
		u.restartStale(ctx, a, back)
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return u.advance(step, func(s *journal.State) { s.Attempt.Repeated, s.Attempt.Process = a.Repeated, u.Process })
}

// repeat does the plan's actions on the old files, from the first that is not done with, and returns the first that is still
// not. An action that did not work for the update either is done with whatever comes of it, since the units' state tells. With
// all, a failure does not keep the later actions waiting.
func (u *Updater) repeat(ctx context.Context, a journal.Attempt, back *resource.Plan, units *activate.Activation, all bool) (done int, first error) {
	actions := back.Steps()
	done, a.Elapsed = len(actions), 0
	first = u.within(ctx, a, healthTimeout, u.jobsAtWork(ctx, a, units), func(ctx context.Context) (first error) {
		for i := a.Repeated; i < len(actions) && (all || first == nil); i++ {
			action := actions[i]
			reloadsSystemd := action.Type == pb.ActionType_ACTION_TYPE_DAEMON_RELOAD
			if !reloadsSystemd && (a.Unseen || a.Cost == pb.Cost_COST_REBOOT && !units.Rebooted) {
				continue // The update never came to them.
			}
			if action.Unit != "" && all && (i == 0 || actions[i-1].Unit == "") {
				_ = units.Converge(ctx) // A restart may wait for a unit that the update took down.
			}
			if err := u.perform(ctx, back, units, action, nil); err != nil && first == nil && (i < a.Acted || reloadsSystemd) {
				done, first = i, err
			}
		}
		return first
	})
	return done, first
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

func afterRestoring(a journal.Attempt) journal.Step {
	if a.Unrestored {
		return restoreRest
	}
	return restoreVerify
}

// restoreRest insists on what restore could not put back. The reloads or the reboot then come round again.
func (u *Updater) restoreRest(ctx context.Context, a journal.Attempt) error {
	err := u.undoing(ctx, a, func(back *resource.Plan, _ *activate.Activation) error {
		if a.FilesBack {
			return u.Machine.Uninstall(ctx, back)
		}
		return u.putBack(ctx, back)
	})
	if err != nil {
		return err
	}
	return u.advance(restore, nil)
}

// restoreVerify holds the slot until no file is the update's, and all that was healthy before the update is so again. RolledBack
// is not said before it is true. The node's old config may be unable to bring that about, so in the end the rollback gives way
// to another target.
func (u *Updater) restoreVerify(ctx context.Context, a journal.Attempt) error {
	p, units, err := u.load(ctx, a)
	report := u.reporter(pb.Problem_PROBLEM_ROLLBACK_FAILING, a.Target)
	if err != nil {
		report(err)
		return err
	}
	began, back := u.Clock.Now(), p.Reverse()
	var unconverged error
	var missed bool
	err = u.retry(ctx, lastRetry, func() (err error) {
		if a.Repeated < len(back.Steps()) {
			a.Repeated, err = u.repeat(ctx, a, back, units, false)
			u.Journal.Note(func(s *journal.State) { s.Attempt.Repeated = a.Repeated })
		}
		err = errors.Join(err, u.recovered(ctx, a, a.Baseline, units))
		// What the old config itself keeps undoing is drift, so one more round is enough.
		if missed = !a.SecondRound && len(u.Machine.Missed(ctx, back)) > 0 && ctx.Err() == nil; missed {
			return nil
		}
		if err != nil && u.givesWay(ctx, a, began) {
			unconverged, err = err, ctx.Err()
		}
		return err
	}, func(err error) {
		s, _ := u.Journal.Read()
		if !tooEarly(err, activate.NotStopped) || s.Report.Problem == 0 && u.Clock.Now().Sub(began) > u.limit(a, healthTimeout) {
			report(err)
		}
	})
	switch {
	case err != nil:
		return err
	case missed:
		return u.advance(restore, func(s *journal.State) { s.Attempt.SecondRound = true })
	case unconverged == nil:
		return u.advance(undrain, func(s *journal.State) { s.UnmetBaseline = nil })
	}
	message := fmt.Sprintf("the old files are back, but %v; that is left to the next attempt", unconverged)
	return u.end(ctx, journal.Ack{Phase: phase.Abandoned, StillDrained: true, Message: message}, &a.Baseline)
}

// discard drops what was staged. Nothing live has changed.
func (u *Updater) discard(ctx context.Context, a journal.Attempt) error {
	if p, err := u.Workspace.Stored(ctx, a); err == nil && a.Phase >= phase.Drained {
		if err := u.insist(ctx, pb.Problem_PROBLEM_ROLLBACK_FAILING, a.Target, func() error { return u.Machine.Discard(ctx, p) }); err != nil {
			return err
		}
	}
	if a.Refused != "" && !a.Drained && !u.Clock.Sleep(ctx, afterRefusal) {
		return ctx.Err()
	}
	return u.advance(undrain, nil)
}

// end closes the attempt. Unmet is the baseline that its rollback has yet to meet, if any.
func (u *Updater) end(ctx context.Context, ack journal.Ack, unmet *journal.Baseline) error {
	if err := u.Machine.Guard.Disarm(ctx); err != nil && ctx.Err() == nil {
		u.Log.Warn("cannot stop the guard, which does nothing from here on", "error", err)
	}
	s, _ := u.Journal.Read()
	a := s.Attempt
	if saved := u.Workspace.Finish(ctx, s); len(saved) > 0 {
		parts := []string{ack.Message, "edits by hand were saved as " + strings.Join(saved, ", ")}
		ack.Message = strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
	}
	return u.advance(rest, func(s *journal.State) {
		ack.Postponed = a.NotNow
		if a.NotNow {
			s.Postponed++
		} else {
			s.Postponed = 0
		}
		u.reach(s, ack)
		s.UndrainOwed, s.UnmetBaseline = ack.StillDrained, cmp.Or(unmet, s.UnmetBaseline)
		s.Format = journal.Format
		s.Attempt, s.Last = journal.Attempt{}, journal.Ending{Target: a.Target.Name, Phase: ack.Phase, Message: cmp.Or(a.Failure, u.tidy(ack.Message))}
	})
}
