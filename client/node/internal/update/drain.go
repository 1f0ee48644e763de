package update

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	askEvery = 500 * time.Millisecond
	// waitIsFailure is how long pods may take to terminate, or the kubelet to get ready, before that is reported.
	waitIsFailure = 90 * time.Second
)

func (u *Updater) drain(ctx context.Context, a journal.Attempt) error {
	var notNow error
	err := u.within(ctx, a, drainTimeout, nil, func(ctx context.Context) error {
		return u.insist(ctx, pb.Problem_PROBLEM_DRAIN_FAILING, a.Target, func() error {
			err := u.tryDrain(ctx, a)
			if errors.Is(err, hooks.ErrNotNow) && mayAbandon(a) {
				notNow, err = err, nil
			}
			return err
		})
	})
	switch {
	case err != nil:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_DRAIN, err)
	case notNow != nil:
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_DRAIN, notNow)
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
		u.reach(s, journal.Ack{Phase: phase.Drained})
	})
}

// undrainToCheck puts the node in service, for the health checks that pass only there.
func (u *Updater) undrainToCheck(ctx context.Context, a journal.Attempt) error {
	err := u.within(ctx, a, healthTimeout, nil, func(ctx context.Context) error {
		return u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target, func() error { return u.tryUndrain(ctx, a) })
	})
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNHEALTHY, err)
	}
	_ = u.runRemovedUndrains(ctx, a) // The checks tell whether it worked.
	return u.advance(verify, nil)
}

// undrain puts the node back in service, however long that takes, and ends the attempt. The config that the node runs may
// be what broke the undrain, so in the end it gives way to another target that the node can take, on the same slot.
func (u *Updater) undrain(ctx context.Context, a journal.Attempt) error {
	if err := u.awaitShutdown(ctx, a); err != nil {
		return err
	}
	began, ack := u.Clock.Now(), journal.Ack{Phase: a.Outcome, Message: a.Message}
	err := u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target, func() error {
		err := u.returnToService(ctx, a)
		if err != nil && u.givesWay(ctx, a, began) {
			ack.StillDrained, ack.Message = true, "still drained: the undrain keeps failing, and is left to the next attempt"
			return ctx.Err()
		}
		return err
	})
	if err != nil {
		return err
	}
	if a.Outcome == phase.Done && !ack.StillDrained {
		if err := u.runRemovedUndrains(ctx, a); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			ack.Message = "a hook that the update removed did not finish its last run: " + err.Error()
		}
	}
	return u.end(ctx, ack, nil)
}

// runRemovedUndrains gives a last run to the undrain hooks that the update has removed, since its drain came before that. One may
// have been removed because it fails, so they get no more than healthTimeout.
func (u *Updater) runRemovedUndrains(ctx context.Context, a journal.Attempt) error {
	p, err := u.Workspace.Stored(ctx, a)
	if err != nil || !a.Drained || a.SwitchBoot == "" {
		return nil
	}
	ctx, cancel := u.timeout(ctx, u.limit(a, healthTimeout))
	defer cancel()
	for _, hook := range u.removedHooks(u.hooks(a), p, hooks.Undrain) {
		err = errors.Join(err, u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target, func() error { return hook(ctx) }))
	}
	return err
}

// drainForRollback drains with the hooks of the old config, since its undrain is the one that follows. A drain that fails must not
// keep the bad config in place.
func (u *Updater) drainForRollback(ctx context.Context, a journal.Attempt, p *resource.Plan) {
	ctx, cancel := u.timeout(ctx, u.limit(a, drainTimeout))
	defer cancel()
	runner := u.hooks(a)
	var added []string
	for name, c := range changedHooks(runner, p, hooks.Drain) {
		if c.Before.Kind == host.Absent {
			added = append(added, hookName(name))
		}
	}
	_ = u.tryDrain(ctx, a, added...)
	for _, hook := range u.removedHooks(runner, p, hooks.Drain) {
		_ = hook(ctx)
	}
}

// givesWay says whether a step that has been failing since a time should leave its work, and its slot, to a newer target.
func (u *Updater) givesWay(ctx context.Context, a journal.Attempt, since time.Time) bool {
	s, _ := u.Journal.Read()
	assigned, _ := u.Link.Assignment()
	other, ok := successor(s, assigned)
	if !ok || u.Clock.Now().Sub(since) <= u.limit(a, healthTimeout) {
		return false
	}
	_, _, blocked := u.prepare(ctx, s, &journal.Attempt{From: s.Current.Name, Target: other, Policy: a.Policy})
	return blocked == nil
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
	if err := u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target, func() error { return u.returnToService(ctx, a) }); err != nil {
		return err
	}
	return u.advance(undrain, func(s *journal.State) {
		s.Attempt.Drained, s.Attempt.Outcome, s.Attempt.Message = false, phase.Abandoned, "the undrain worked after all, so the slot is given back"
	})
}

// undrainAlone is for an undrain that gave way to a target which the node is not to try after all.
func (u *Updater) undrainAlone(ctx context.Context, s journal.State) error {
	assigned, _ := u.Link.Assignment()
	a := journal.Attempt{From: s.Current.Name, Target: s.Current, Drain: journal.Drain{Drained: true, Cordoned: true}, Policy: policyOf(assigned)}
	if err := u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target, func() error { return u.returnToService(ctx, a) }); err != nil {
		return err
	}
	return u.Journal.Update(func(s *journal.State) { s.UndrainOwed, s.Report = false, journal.Report{} })
}

// returnToService undrains the node, once it has recovered from any rollback that gave way.
func (u *Updater) returnToService(ctx context.Context, a journal.Attempt) error {
	if s, _ := u.Journal.Read(); s.UnmetBaseline != nil {
		units := &activate.Activation{Systemd: u.Machine.Systemd, Before: s.UnmetBaseline.Units, Touched: activate.Touched{Back: true}}
		if err := u.recovered(ctx, a, *s.UnmetBaseline, units); err != nil {
			return err
		}
		u.Journal.Note(func(s *journal.State) { s.UnmetBaseline = nil })
	}
	return u.tryUndrain(ctx, a)
}

// tryDrain has the server evict the node's pods, if it has any, and then runs the hooks, which may stop what pods need.
func (u *Updater) tryDrain(ctx context.Context, a journal.Attempt, but ...string) error {
	if u.policy(a).GetServerDrains() {
		if err := u.Journal.Update(func(s *journal.State) { s.Attempt.Cordoned = true }); err != nil {
			return err
		}
		if err := u.ask(ctx, &pb.DrainRequest{Attempt: a.ID}); err != nil {
			return err
		}
	}
	return runHooks(ctx, u.hooks(a), hooks.Drain, but...)
}

func (u *Updater) tryUndrain(ctx context.Context, a journal.Attempt) error {
	if !a.Drained {
		return nil
	}
	ctx, cancel := u.timeout(ctx, u.limit(a, drainTimeout))
	defer cancel()
	if err := runHooks(ctx, u.hooks(a), hooks.Undrain); err != nil || !a.Cordoned && !u.policy(a).GetServerDrains() {
		return err
	}
	return u.ask(ctx, &pb.DrainRequest{Attempt: a.ID, Undo: true})
}

// ask repeats a request until the server's part is done or failing. To be between two sessions is neither.
func (u *Updater) ask(ctx context.Context, req *pb.DrainRequest) error {
	for began := u.Clock.Now(); ; {
		progress, err := u.Link.Drain(ctx, req)
		if progress.GetDone() {
			return nil
		} else if err == nil {
			err = errors.New(progress.GetMessage())
		}
		if progress.GetFailing() || u.Clock.Now().Sub(began) > waitIsFailure || !u.Clock.Sleep(ctx, askEvery) {
			return err
		}
	}
}
