package update

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// makeWay stops the units that go, and does all else that must come before the packages.
func (u *Updater) makeWay(ctx context.Context, a journal.Attempt) error {
	p, units, err := u.load(ctx, a)
	if err == nil {
		u.stopEarly(ctx, a, units, p.Losing())
		err = u.Machine.MakeWay(ctx, p)
	}
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	return u.advance(install, nil)
}

// install runs the package manager, however long it takes, and then plans the rest of the update on what that has left.
func (u *Updater) install(ctx context.Context, a journal.Attempt) error {
	u.awaitBoot(ctx, a)
	p, err := u.Workspace.Stored(ctx, a)
	if err == nil {
		err = u.patiently(a, pb.Problem_PROBLEM_NOT_HEALTHY_YET, func() error { return u.Machine.Install(ctx, p) })
	}
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_PACKAGES, err)
	}
	a.Installed = true
	if _, err := u.Workspace.Plan(ctx, &a, u.options(a)); err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	return u.advance(switchOver, func(s *journal.State) {
		s.Attempt.Plan, s.Attempt.Ledger, s.Attempt.Installed = a.Plan, a.Ledger, true
	})
}

// patiently waits for work of the package manager's, which no timeout may cut short, and says so once that takes long.
func (u *Updater) patiently(a journal.Attempt, problem pb.Problem, work func() error) error {
	defer u.Clock.Tick(func(first bool) time.Duration {
		if first {
			return u.limit(a, healthTimeout)
		}
		u.reporter(problem, a.Target)(errors.New("waiting for the package manager; only `lockstep node release --force` ends it"))
		return 0
	})()
	return work()
}

// awaitPackages keeps a rollback and a reboot from running into the package manager.
func (u *Updater) awaitPackages(ctx context.Context, a journal.Attempt, p *resource.Plan) error {
	if p.Packages == nil {
		return nil
	}
	return u.patiently(a, pb.Problem_PROBLEM_ROLLBACK_FAILING, func() error { return u.Machine.Packages.Wait(ctx) })
}

// killPackages ends the package manager for an operator who has taken the attempt away. It does so once, since the rollback needs
// one too.
func (u *Updater) killPackages(ctx context.Context, _ journal.Attempt) error {
	if u.Machine.Packages != nil {
		if err := u.Machine.Packages.Abort(ctx); err != nil {
			return err
		}
	}
	u.Journal.Note(func(s *journal.State) { s.Attempt.Killed = true })
	return nil
}

// restorePackages follows the files of a rollback. As with those, a failure does not keep the reloads or the reboot waiting.
func (u *Updater) restorePackages(ctx context.Context, a journal.Attempt) error {
	u.awaitBoot(ctx, a)
	var unrestored error
	var staying []string
	err := u.undoing(ctx, a, func(back *resource.Plan, _ *activate.Activation) error {
		unrestored = u.patiently(a, pb.Problem_PROBLEM_ROLLBACK_FAILING, func() error { return u.Machine.Uninstall(ctx, back) })
		staying = back.Packages.Irreversible()
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	if len(staying) > 0 {
		a.Message = u.tidy("as --allow-irreversible allows, these packages keep their new versions: " + strings.Join(staying, ", "))
	}
	return u.leaveRestore(ctx, a, false, unrestored)
}

// restartStale restarts what has come to run the update's code, as by a boot, and is not among the plan's actions. Converging
// tells whether that worked.
func (u *Updater) restartStale(ctx context.Context, a journal.Attempt, back *resource.Plan) {
	if back.Packages == nil || a.Unrestored {
		return
	}
	ctx, cancel := u.timeout(ctx, u.limit(a, healthTimeout))
	defer cancel()
	stale, _ := u.Machine.StaleUnits(ctx, back)
	for _, name := range stale {
		if d := u.Machine.Daemon; d == nil || name != d.Unit {
			_ = u.Machine.Systemd.Restart(ctx, name)
		}
	}
}

// encodeVersions returns a plan's packages as journal.Ack keeps them.
func encodeVersions(p *resource.Plan) []byte {
	data, _ := proto.Marshal(&pb.Survey{Changes: p.Packages.Versions()}) // Names and versions are ASCII.
	return data
}

// spellVersions says which versions a plan changes, or returns "".
func spellVersions(p *resource.Plan) string {
	var all []string
	for _, c := range p.Packages.Versions() {
		switch {
		case c.GetBefore() == "":
			all = append(all, fmt.Sprintf("%s %s to be installed", c.GetName(), c.GetAfter()))
		case c.GetAfter() == "":
			all = append(all, fmt.Sprintf("%s %s to be removed", c.GetName(), c.GetBefore()))
		default:
			all = append(all, fmt.Sprintf("%s %s to %s", c.GetName(), c.GetBefore(), c.GetAfter()))
		}
	}
	return text.Some(all, 5, ", ")
}
