package update

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// verify waits until the units have converged and every health check passes.
func (u *Updater) verify(ctx context.Context, a journal.Attempt) error {
	u.awaitBoot(ctx, a)
	p, units, err := u.load(ctx, a)
	if err == nil && !a.Written {
		err = u.Machine.Check(ctx, p)
	}
	if err == nil && p.OS != nil { // The files were written late in a shutdown or early in a boot.
		for _, c := range u.Machine.Missed(ctx, p) {
			if c.Before.Kind != host.Absent && !host.Within(c.Path, "/etc") { // What is merely gone, a unit may have removed.
				err = fmt.Errorf("%s is as it was; if its file system is mounted late, change it apart from the OS", c.Path)
			}
		}
	}
	if err == nil {
		err = errors.Join(u.Machine.CheckAccounts(ctx, p), u.Machine.CheckBoot(ctx, p))
	}
	if err != nil {
		return u.fail(ctx, pb.FailureReason_FAILURE_REASON_MISMATCH, fmt.Errorf("after the switch, %w", err))
	}
	began, worst, next := u.Clock.Now(), newFailure, confirm
	report := u.reporter(pb.Problem_PROBLEM_NOT_HEALTHY_YET, a.Target)
	err = u.within(ctx, a, healthTimeout, u.jobsAtWork(ctx, a, units), func(ctx context.Context) error {
		return u.retry(ctx, lastHealthRetry, func() error {
			e, err := u.judge(ctx, a, p, units)
			if ctx.Err() == nil {
				worst = e
			}
			if err != nil && e == failsWhileDrained && u.Clock.Now().Sub(began) > u.limit(a, healthTimeout)/2 {
				next, err = undrainToCheck, nil
			}
			return err
		}, func(err error) {
			if !tooEarly(err, activate.JustStarted) {
				report(err)
			}
		})
	})
	switch {
	case err != nil && worst == failsWhileDrained && ctx.Err() == nil, err == nil && next == undrainToCheck:
		return u.advance(undrainToCheck, func(s *journal.State) { s.Attempt.InService = true })
	case err != nil:
		return u.fail(ctx, reasons[worst], err)
	}
	// A connection from before the switch, or from early in the boot, proves nothing: a new firewall lets it live on.
	u.Link.Redial()
	return u.advance(confirm, func(s *journal.State) { u.reach(s, journal.Ack{Phase: phase.Verified}) })
}

// confirm waits to be interrupted by the receipt for Verified.
func (u *Updater) confirm(ctx context.Context, a journal.Attempt) error {
	return u.fail(ctx, pb.FailureReason_FAILURE_REASON_UNCONFIRMED, u.within(ctx, a, confirmTimeout, nil, func(ctx context.Context) error {
		for u.Clock.Sleep(ctx, time.Hour) {
			u.Log.Warn("still waiting for a server to confirm the update")
		}
		return errors.New("no server confirmed the update, which may have cut the network")
	}))
}

// keep makes the target the node's config for good.
func (u *Updater) keep(ctx context.Context, a journal.Attempt) error {
	p, err := u.Workspace.Stored(ctx, a)
	if err == nil {
		err = u.Machine.CheckBoot(ctx, p)
	}
	if err == nil {
		err = u.Machine.DropKeys(ctx, p)
	}
	if err == nil {
		err = u.Machine.KeepBoot(ctx, p)
	}
	if err != nil {
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_SWITCH, err)
	}
	if err := u.Machine.FlagReboot(p); err != nil {
		u.Log.Warn("cannot note that a reboot is required", "error", err)
	}
	var services, running []string
	for _, name := range p.Touched().Names() {
		unit, err := u.Machine.Systemd.Unit(ctx, name)
		if err != nil { // Without an answer, a soak goes by the health checks.
			break
		}
		if !unit.Broken() {
			services = append(services, name)
		}
		if unit.Up() && !unit.OnDemand && !unit.Job {
			running = append(running, name)
		}
	}
	drifted, repaired := u.drifted(ctx, journal.State{Current: a.Target, Ledger: a.Ledger, Expansion: a.Expansion}), u.options(a).Repair && !p.Empty()
	return u.advance(undrain, func(s *journal.State) {
		s.Unrepairable = slices.DeleteFunc(slices.Clone(drifted), func(path string) bool {
			return !repaired && slices.Contains(s.Drifted, path) && !slices.Contains(s.Unrepairable, path)
		})
		if a.Repair && a.Target.Hash == s.Current.Hash { // A soak may still depend on the units that the update itself touched.
			services, running = union(services, s.Services), union(running, s.Running)
		}
		s.Current, s.Former, s.Ledger, s.Drifted = a.Target, journal.Ref{}, a.Ledger, drifted
		s.Expansion = a.Expansion
		s.Services, s.Running, s.Unhealthy, s.StayedUnhealthy = services, running, "", ""
		s.Attempt.Outcome = phase.Done
		if a.SwitchBoot != "" {
			s.UnmetBaseline = nil
		}
	})
}
