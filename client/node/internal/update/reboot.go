package update

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// leave reboots into a plan's system, and returns only with an error.
func (u *Updater) leave(ctx context.Context, p *resource.Plan) error {
	s, _ := u.Journal.Read()
	if err := u.awaitPackages(ctx, s.Attempt, p); err != nil {
		return err
	}
	// A rollback has less patience, since the update may be what holds the boot up, or what holds the lock.
	patience := healthTimeout
	if s.Attempt.Outcome == phase.None {
		patience = drainTimeout
		u.putOffReboot(ctx, healthTimeout, u.stillBooting)
	}
	u.putOffReboot(ctx, patience, u.Machine.Boot.Inhibited)
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := errors.Join(u.Machine.PrepareBoot(ctx, p), ctx.Err()); err != nil {
		return err
	}
	if err := u.Journal.Update(func(s *journal.State) { s.Attempt.Leaving = true }); err != nil {
		return err
	}
	u.putOffReboot(ctx, patience, u.Machine.Boot.Inhibited) // To prepare the boot can take minutes.
	if err := ctx.Err(); err != nil {
		return err
	}
	u.Log.Info("rebooting")
	return u.Machine.Boot.Reboot(ctx)
}

// stillBooting keeps a reboot from cutting short what runs only once, as cloud-init does.
func (u *Updater) stillBooting(ctx context.Context) error {
	if booting, err := u.Machine.Systemd.Booting(ctx); err != nil || !booting {
		return nil
	}
	return errors.New("the machine is still booting; `systemctl list-jobs` shows what has yet to start")
}

// putOffReboot waits for as long as obstacle returns an error, and reports that error. If the step has used up a timeout first,
// the event that ends the attempt names the obstacle.
func (u *Updater) putOffReboot(ctx context.Context, t deadline, obstacle func(context.Context) error) {
	last := obstacle(ctx)
	if last == nil {
		return
	}
	s, _ := u.Journal.Read()
	report := u.reporter(pb.Problem_PROBLEM_REBOOT_WAITS, s.Attempt.Target)
	err := u.within(ctx, s.Attempt, t, nil, func(ctx context.Context) error {
		for last != nil {
			report(last)
			if !u.Clock.Sleep(ctx, time.Second) {
				break
			}
			if now := obstacle(ctx); ctx.Err() == nil { // A look that was cut short has seen nothing.
				last = now
			}
		}
		return last
	})
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		u.Log.Warn("the reboot waits no longer", "error", err)
	}
	u.Journal.Note(func(s *journal.State) {
		s.Report = journal.Report{}
		if err != nil && s.Attempt.Message == "" {
			s.Attempt.Message = u.tidy("it rebooted although " + err.Error())
		}
	})
}

// awaitShutdown keeps a node out of service while a reboot is still to come. An attempt can be undone while logind delays its
// reboot for the kubelet, and that reboot cannot be called off.
func (u *Updater) awaitShutdown(ctx context.Context, a journal.Attempt) error {
	for a.Cost == pb.Cost_COST_REBOOT && u.Machine.Boot.GoingDown(ctx) {
		u.reporter(pb.Problem_PROBLEM_REBOOT_WAITS, a.Target)(errors.New("programs are getting ready for the shutdown"))
		if !u.Clock.Sleep(ctx, time.Second) {
			break
		}
	}
	return ctx.Err()
}
