package update

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/service"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// What is in this file runs where the daemon does not: early in boot, late in shutdown, and from the guard's timer.
// It holds the daemon's lock, and has no server.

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
	if a.Leaving && host.SameKernel(boot, a.RebootFrom) { // Its shutdown has left all as the real reboot needs it.
		u.Log.Info("rebooting, since a soft reboot has taken the place of the real one")
		return u.Machine.Boot.Reboot(ctx)
	}
	p, err := u.Workspace.Stored(ctx, a)
	if err != nil {
		return err
	}
	other := u.Machine.CheckBoot(ctx, p)
	if system, _ := p.System(); other == nil && system.Kernel && host.SameKernel(boot, a.SwitchBoot) {
		other = fmt.Errorf("%w the old kernel, in a soft reboot", resource.ErrOtherSystem)
	}
	if other != nil && !errors.Is(other, resource.ErrOtherSystem) {
		return other
	}
	sides := map[side]*resource.Plan{newSide: p, oldSide: p.Reverse()}
	f := bootFacts{
		changesOS: p.OS != nil, newOS: u.Machine.CheckOS(ctx, p) == nil,
		newSystem: other == nil, oldSystem: u.Machine.CheckBoot(ctx, sides[oldSide]) == nil,
		inPlace: map[side]bool{newSide: u.Machine.Check(ctx, p) == nil, oldSide: u.Machine.Check(ctx, sides[oldSide]) == nil},
	}
	if _, f.changesSystem = p.System(); p.Packages != nil {
		f.oldSystem = false // The packages are part of what this boot runs.
	}
	d := decideBoot(a, f)
	unsaved := u.follow(ctx, a, d.verdict, other) // The files must match the OS even so.
	if err := ctx.Err(); err != nil {
		return err
	}
	var repaired side
	if d.repair {
		repaired = d.side
		u.Log.Warn("the files do not match the system that booted; putting the " + d.side + " ones in place")
		if err := u.Machine.Apply(ctx, sides[d.side]); err != nil && f.changesOS && d.side == newSide && a.Seen <= 2*maxBoots {
			return u.leaveNewOS(ctx, a, sides[oldSide], err)
		} else if err != nil {
			u.Log.Error("cannot repair them all", "error", err) // The daemon's own steps meet it again, and report it.
		}
		f.inPlace[d.side] = u.Machine.Check(ctx, sides[d.side]) == nil
	}
	if unsaved != nil {
		return unsaved
	}
	if d.stay {
		if err := u.Machine.Loader.Stay(ctx); err != nil {
			return err
		}
	}
	if err = ctx.Err(); err == nil {
		err = u.Journal.Update(func(s *journal.State) {
			n := &s.Attempt
			n.SeenBoot, n.Seen, n.Repaired = boot, a.Seen+1, repaired
			n.Written = d.side == newSide && (f.inPlace[newSide] || a.Written && !d.repair)
			if d.untouched {
				n.SwitchBoot, n.Unrestored = boot, false
			}
		})
	}
	if err != nil || !d.again {
		return err
	}
	u.Log.Info("rebooting, so that nothing runs on what it read before")
	return u.Machine.Boot.Reboot(ctx)
}

// leaveNewOS reboots into the old OS before any workload starts, since the new one cannot have its files. The old files take no
// room.
func (u *Updater) leaveNewOS(ctx context.Context, a journal.Attempt, back *resource.Plan, cause error) error {
	if a.Outcome == phase.None {
		_ = u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, cause) // If that is not saved, the next boot finds the OS missing.
	}
	u.Journal.Note(func(s *journal.State) { s.Attempt.Seen, s.Attempt.Leaving = a.Seen+1, false })
	_ = u.Machine.Apply(ctx, back) // The next boot does this again.
	if err := errors.Join(ctx.Err(), u.Machine.PrepareBoot(ctx, back)); err != nil {
		return err
	}
	return u.Machine.Boot.Reboot(ctx)
}

// follow journals what a boot means for the attempt. Other says how its system differs from the plan's.
func (u *Updater) follow(ctx context.Context, a journal.Attempt, verdict bootVerdict, other error) error {
	step := act
	switch verdict {
	case expected:
		return nil
	case bootLoop:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNHEALTHY, fmt.Errorf("the machine booted %d times, and never finished the update", a.Seen+1))
	case wrongSystem:
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_MISMATCH, other)
	case switchAgain:
		step = switchOver
	}
	return u.advance(step, func(s *journal.State) {
		s.Attempt.Acted = 0
		if i := slices.IndexFunc(s.Outbox, func(ack journal.Ack) bool { return ack.Phase == phase.Verified }); i >= 0 {
			s.Outbox, s.Attempt.Phase = slices.Delete(s.Outbox, i, i+1), phase.Staged
			if a.Cost == pb.Cost_COST_REBOOT {
				s.Attempt.Phase = phase.Rebooting
			}
		}
	})
}

// Confined says how the update under way has taken from the daemon the means to undo it. Such a daemon must not run, since the
// guard takes over only where none does.
func Confined(a journal.Attempt, confinement []string) error {
	for _, lost := range confinement {
		if Switched(a) && a.Outcome == phase.None && !slices.Contains(a.Confinement, lost) {
			return fmt.Errorf("since the update under way, the daemon may not %s, so it leaves the rollback to its guard", lost)
		}
	}
	return nil
}

// AtShutdown switches the files of an update or a rollback that changes the OS, now that no workload runs.
func (u *Updater) AtShutdown(ctx context.Context) error {
	s, _ := u.Journal.Read()
	if !s.Attempt.Leaving || s.Attempt.SeenBoot != s.Attempt.RebootFrom { // In a later boot, it is what AtBoot made it.
		return nil
	}
	p, err := u.Workspace.Stored(ctx, s.Attempt)
	if err != nil || p.OS == nil {
		return err
	}
	if s.Attempt.Step == restoreReboot {
		p = p.Reverse()
	}
	return u.Machine.Apply(ctx, p)
}

// GuardTimeout is how long the guard lets an attempt stand still with no daemon.
func GuardTimeout(a journal.Attempt) time.Duration {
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
			err = u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNCONFIRMED, host.UnitError{Unit: service.Daemon, Err: fmt.Errorf(
				"the daemon did not run after the switch, so its guard rolled back (confirmTimeout of %s is up)", GuardTimeout(a))})
		case a.Step == restore, a.Step == restorePackages, a.Step == restoreActivate, a.Step == restoreReboot:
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
