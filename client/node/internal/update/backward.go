package update

import (
	"context"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// afterRefusal keeps a node that the server refuses from making attempt after attempt.
const afterRefusal = 2 * time.Second

// undoing tries one step of a rollback until it works. Meanwhile the node keeps its slot, and says what is wrong.
func (u *Updater) undoing(ctx context.Context, a journal.Attempt, step func(back *change.Plan) error) error {
	return u.insist(ctx, pb.Problem_PROBLEM_ROLLBACK_FAILING, a.Target.Name, func() error {
		p, err := u.storedPlan(ctx, a)
		if err != nil {
			return err
		}
		return step(p.Reverse())
	})
}

func (u *Updater) restore(ctx context.Context, a journal.Attempt) error {
	if a.SwitchBoot == "" {
		return u.advance(discard, nil)
	}
	var boot string
	err := u.undoing(ctx, a, func(back *change.Plan) (err error) {
		if boot, err = u.Machine.Boot.ID(ctx); err != nil {
			return err
		}
		if err := u.Machine.Apply(ctx, back); err != nil {
			return err
		}
		return u.Machine.PrepareBoot(ctx, back)
	})
	switch {
	case err != nil:
		return err
	case a.Cost == pb.Cost_COST_REBOOT && boot != a.SwitchBoot: // This boot has read the new files.
		return u.advance(restoreReboot, func(s *journal.State) { s.Attempt.RebootFrom, s.Attempt.Reboots = boot, 1 })
	}
	return u.advance(restoreActivate, nil)
}

func (u *Updater) restoreActivate(ctx context.Context, a journal.Attempt) error {
	err := u.undoing(ctx, a, func(back *change.Plan) error {
		ctx, cancel := context.WithTimeout(ctx, u.limit(a, healthTimeout))
		defer cancel()
		return u.Machine.Activate(ctx, back)
	})
	if err != nil {
		return err
	}
	return u.advance(undrain, nil)
}

func (u *Updater) restoreReboot(ctx context.Context, a journal.Attempt) error {
	if err := u.undoing(ctx, a, func(back *change.Plan) error { return u.bootInto(ctx, a, back) }); err != nil {
		return err
	}
	return u.advance(undrain, nil)
}

// discard drops what was staged. Nothing live has changed.
func (u *Updater) discard(ctx context.Context, a journal.Attempt) error {
	if a.Drained { // Only an update that drains stages an OS.
		if err := u.insist(ctx, pb.Problem_PROBLEM_ROLLBACK_FAILING, a.Target.Name, func() error { return u.Machine.OS.Discard(ctx) }); err != nil {
			return err
		}
	}
	if a.Refused != "" && !a.Drained && !sleep(ctx, afterRefusal) {
		return ctx.Err()
	}
	return u.advance(undrain, nil)
}

// undrain puts the node back in service, however long that takes, and ends the attempt.
func (u *Updater) undrain(ctx context.Context, a journal.Attempt) error {
	if a.Drained {
		err := u.insist(ctx, pb.Problem_PROBLEM_UNDRAIN_FAILING, a.Target.Name, func() error {
			ctx, cancel := context.WithTimeout(ctx, u.limit(a, drainTimeout))
			defer cancel()
			return u.hooks(a).RunAll(ctx, hooks.Undrain)
		})
		if err != nil {
			return err
		}
	}
	// The outcome is settled, so neither the plan nor its undo copies are needed again.
	s, _ := u.Journal.Read()
	u.sweep(ctx, s, a.Target)
	return u.advance(rest, func(s *journal.State) {
		reach(s, journal.Ack{Phase: a.Outcome, Message: a.Message})
		s.Attempt = journal.Attempt{}
	})
}
