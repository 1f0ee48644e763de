package update

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// What is in this file runs where the daemon does not: early in boot, late in shutdown, and from the guard's timer.
// It holds the daemon's lock, and has no server.

// maxBoots is how often a machine may boot after the switch before that counts as a boot loop. Three tries that each
// need a repair take six.
const maxBoots = 8

// Switched says whether an attempt has changed the machine, and is neither kept nor wholly undone.
func Switched(a journal.Attempt) bool { return a.SwitchBoot != "" && a.Step != undrain }

// AtBoot makes the files match the system that booted, once a boot. If it had to repair them, it reboots, since systemd
// and the kernel have read some already.
func (u *Updater) AtBoot(ctx context.Context) error {
	s, _ := u.Journal.Read()
	a := s.Attempt
	if !Switched(a) {
		return nil
	}
	boot, err := u.Machine.Boot.ID(ctx)
	if err != nil || boot == a.SeenBoot {
		return err
	}
	p, err := u.Planner.Stored(ctx, a)
	if err != nil {
		return err
	}
	other := u.Machine.CheckBoot(ctx, p)
	if other != nil && !errors.Is(other, change.ErrOtherSystem) {
		return other
	}
	if err := u.takeStock(ctx, a, other); err != nil {
		return err
	}
	s, _ = u.Journal.Read()
	a = s.Attempt

	side, name := p, "new"
	if p.OS != nil && u.Machine.CheckOS(ctx, p) != nil || p.OS == nil && (other != nil || a.Outcome != phase.None) {
		side, name = p.Reverse(), "old"
	}
	_, changesSystem := p.System()
	// Where the files were written before this boot and no system came between, what differs is for the daemon's steps.
	written := !changesSystem && a.Step != switchOver && a.Step != restore
	differs := u.Machine.CheckAll(ctx, side) != nil
	repair := differs && !written
	if repair {
		u.Log.Warn("the files do not match the system that booted; putting the " + name + " ones in place")
		if err := u.Machine.Apply(ctx, side); err != nil {
			u.Log.Error("cannot repair them all", "error", err) // The daemon's own steps meet it again, and report it.
		}
	}
	// A switch that was cut short is followed by its own reboot. What keeps undoing a repair must not make a boot loop.
	cutShort := side == p && a.Step == switchOver && p.OS == nil
	owed := a.Unrestored && p.OS == nil // The rollback reboots again once it has put the rest back.
	again := repair && a.Cost == pb.Cost_COST_REBOOT && !cutShort && !owed && a.Repaired != name && a.Boots <= 2*maxBoots
	if changesSystem && (again || other != nil) {
		if err := u.Machine.Loader.Stay(ctx); err != nil {
			return err
		}
	}
	untouched := side != p && !differs && u.Machine.CheckBoot(ctx, side) == nil
	if err = ctx.Err(); err == nil {
		err = u.Journal.Update(func(s *journal.State) {
			n := &s.Attempt
			if n.SeenBoot, n.Boots, n.Repaired = boot, a.Boots+1, ""; repair {
				n.Repaired = name
			}
			if untouched { // As in the boot in which the switch began, nothing new has been read.
				n.SwitchBoot, n.Unrestored = boot, false
			}
		})
	}
	if err != nil || !again {
		return err
	}
	u.Log.Info("rebooting, so that nothing runs on what it read before")
	return u.Machine.Boot.Reboot(ctx)
}

// takeStock deals with a boot that no step expects. Other says how its system differs from the plan's.
func (u *Updater) takeStock(ctx context.Context, a journal.Attempt, other error) error {
	switch {
	case a.Outcome != phase.None:
		return nil
	case a.Boots >= maxBoots:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNHEALTHY, fmt.Errorf("the machine booted %d times, and never finished the update", a.Boots+1))
	case a.Step != verify && a.Step != confirm:
		return nil
	case other != nil && a.Reboots >= maxReboots:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_MISMATCH, other)
	}
	// What the last boot verified, this one has yet to. If that was a trial, it was cut short before it was kept.
	step := verify
	if other != nil {
		step = switchOver
	}
	return u.advance(step, func(s *journal.State) {
		if i := slices.IndexFunc(s.Outbox, func(ack journal.Ack) bool { return ack.Phase == phase.Verified }); i >= 0 {
			if s.Outbox, s.Attempt.Phase = slices.Delete(s.Outbox, i, i+1), phase.Staged; a.Cost == pb.Cost_COST_REBOOT {
				s.Attempt.Phase = phase.Rebooting
			}
		}
	})
}

// AtShutdown switches the files of an update or a rollback that changes the OS, now that no workload runs.
func (u *Updater) AtShutdown(ctx context.Context) error {
	s, _ := u.Journal.Read()
	if !s.Attempt.Leaving || s.Attempt.SeenBoot != s.Attempt.RebootFrom { // In a later boot, it is what AtBoot made it.
		return nil
	}
	p, err := u.Planner.Stored(ctx, s.Attempt)
	if err != nil || p.OS == nil {
		return err
	}
	if s.Attempt.Step == restoreReboot {
		p = p.Reverse()
	}
	return u.Machine.Apply(ctx, p)
}

// Patience is how long the guard lets an attempt stand still with no daemon.
func Patience(a journal.Attempt) time.Duration {
	return confirmTimeout.of(storedPolicy(a).GetRollout()).AsDuration()
}

// TakeOver rolls back for a daemon that does not run, up to the step that needs one. It does not insist on a step that
// fails: only a daemon can tell the server so.
func (u *Updater) TakeOver(ctx context.Context) error {
	u.brief = true
	if err := u.AtBoot(ctx); err != nil {
		u.Log.Error("cannot tell what booted", "error", err)
	}
	for ctx.Err() == nil {
		s, _ := u.Journal.Read()
		var err error
		switch a := s.Attempt; {
		case Switched(a) && a.Outcome == phase.None:
			err = u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNCONFIRMED, fmt.Errorf(
				"the daemon did not run after the switch, so its guard rolled back (confirmTimeout of %s is up)", Patience(a)))
		case a.Step == restore, a.Step == restoreActivate, a.Step == restoreReboot:
			err = u.Do(ctx, Move{step: a.Step}, s)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}
