package update

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// fetch opens an attempt once all that the target needs is on disk and the machine can take it. Until then the node is
// blocked, which holds no slot and is no failure.
func (u *Updater) fetch(ctx context.Context, s journal.State, m Move) error {
	assigned, _ := u.Link.Assignment()
	target := m.target
	a := journal.Attempt{
		ID: u.NewID(), From: s.Current.Name, Target: target, Step: awaitGrant, Repair: m.repair, Reboot: m.reboot, Policy: policyOf(assigned),
	}
	if assigned.GetGrant() != nil || s.UndrainOwed { // The attempt that left this slot behind may have drained.
		a.Drained, a.Cordoned = true, true
	}
	var p *change.Plan
	var offline error
	err := u.insist(ctx, pb.Problem_PROBLEM_BLOCKED, target.Name, func() (err error) {
		if p, err = u.prepare(ctx, s, &a); errors.Is(err, link.ErrOffline) {
			offline, err = err, nil
		} else if err != nil {
			u.inspect(ctx) // A node can stay blocked for days.
		}
		return err
	})
	if err := errors.Join(err, offline, ctx.Err()); err != nil {
		return err
	}
	message := p.Why
	if a.Repair {
		message = "repairing drift: " + message
	}
	if len(a.Failing) > 0 {
		message += "; these health checks already fail, and will not count: " + strings.Join(a.Failing, ", ")
	}
	var preview []byte
	if now := u.policy(a); now.GetReportPlan() && a.Cost > pb.Cost_COST_UNCHANGED {
		preview = encodePreview(p.Summary(target.Name, now.GetDisruption()))
	}
	return u.advance(awaitGrant, func(s *journal.State) {
		s.Attempt, s.Preview = a, preview
		reach(s, journal.Ack{Phase: phase.Fetched, Message: message, Cost: a.Cost, Failing: a.Failing, Reboot: a.Reboot.ID, Preview: preview})
	})
}

func (u *Updater) prepare(ctx context.Context, s journal.State, a *journal.Attempt) (*change.Plan, error) {
	if err := u.Planner.Download(ctx, s, a.Target); err != nil {
		return nil, err
	}
	p, err := u.plan(ctx, a)
	if err != nil {
		return nil, err
	}
	if err := u.Machine.Pull(ctx, p); err != nil {
		return nil, err
	}
	a.Cost = p.Cost
	if a.Cost > pb.Cost_COST_UNCHANGED {
		err = u.baseline(ctx, a, p)
	}
	return p, err
}

func (u *Updater) plan(ctx context.Context, a *journal.Attempt) (*change.Plan, error) {
	return u.Planner.Plan(ctx, a, u.policy(*a).GetDisruption())
}

// baseline notes which health checks fail before the update, and so cannot be blamed on it.
func (u *Updater) baseline(ctx context.Context, a *journal.Attempt, p *change.Plan) error {
	runner := u.hooks(*a)
	names, err := runner.List(hooks.Health)
	a.Failing, a.Checked = nil, u.Clock.Now()
	for _, name := range names {
		check, cancel := u.timeout(ctx, u.limit(*a, healthTimeout))
		failure := runner.Run(check, hooks.Health, name)
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// To waive a check that never ran would switch it off for good. One that this update rewrites is judged afterwards.
		if errors.Is(failure, hooks.ErrCannotRun) {
			if !slices.ContainsFunc(p.Paths, func(c change.PathChange) bool {
				return runner.IsAt(hooks.Health, name, c.Path) || runner.IsAt(hooks.Health, name, c.Name)
			}) {
				return failure
			}
		} else if failure != nil {
			u.Log.Warn("a health check fails before the update, and will not count against it", "error", failure)
			a.Failing = append(a.Failing, strings.ToValidUTF8(name, "?"))
		}
	}
	return err
}
