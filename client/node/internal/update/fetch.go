package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// After a drain hook's "not now", the wait for the next attempt doubles from the first of these to the second.
const (
	firstPostponement = 5 * time.Second
	lastPostponement  = 5 * time.Minute
)

// fetch opens an attempt once all that the target needs is on disk and the machine can take it. Until then the node is
// blocked, which holds no slot and is no failure.
func (u *Updater) fetch(ctx context.Context, s journal.State, m Move) error {
	target := m.target
	if s.Postponed > 0 && s.Last.Target == target.Name {
		u.reporter(pb.Problem_PROBLEM_POSTPONED, target)(errors.New(s.Last.Message))
		if !u.Clock.Sleep(ctx, min(firstPostponement<<min(s.Postponed-1, 10), lastPostponement)) {
			return ctx.Err()
		}
	}
	assigned, _ := u.Link.Assignment()
	a := journal.Attempt{
		ID: u.NewID(), From: s.Current.Name, Target: target, Step: awaitGrant, Began: u.Clock.Now(),
		Repair: m.repair, RepairID: m.repairID, Reboot: m.reboot, Patch: m.patch, Policy: policyOf(assigned),
	}
	if assigned.GetGrant() != nil || s.UndrainOwed { // The attempt that left this slot behind may have drained.
		a.Drained, a.Cordoned = true, true
	}
	var p *resource.Plan
	var offline error
	err := u.insist(ctx, pb.Problem_PROBLEM_BLOCKED, target, func() (err error) {
		var unhealthy string
		if p, unhealthy, err = u.prepare(ctx, s, &a); errors.Is(err, link.ErrOffline) || ctx.Err() != nil {
			offline = cmp.Or(err, ctx.Err())
			return nil
		}
		if u.noteHealth(unhealthy, 0); err != nil {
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
	if versions := spellVersions(p); versions != "" {
		message += "; " + versions
	}
	if len(a.Failing) > 0 {
		message += "; these health checks already fail, and must pass afterwards: " + strings.Join(a.Failing, ", ")
	}
	var preview []byte
	if now := u.policy(a); now.GetReportPlan() && a.Cost > pb.Cost_COST_UNCHANGED {
		preview = encodePreview(p.Summary(target.Name, now.GetDisruption()))
	}
	return u.advance(awaitGrant, func(s *journal.State) {
		s.Attempt, s.Preview = a, preview
		u.reach(s, journal.Ack{
			Phase: phase.Fetched, Message: message, Cost: a.Cost, Failing: a.Failing, Preview: preview,
			Reboot: a.Reboot.ID, Patch: a.Patch.ID, Packages: encodeVersions(p), Repair: a.RepairID,
		})
	})
}

// prepare also says how the node is unhealthy, if it is.
func (u *Updater) prepare(ctx context.Context, s journal.State, a *journal.Attempt) (p *resource.Plan, unhealthy string, err error) {
	if err := u.Workspace.Download(ctx, s, a.Target); err != nil {
		return nil, "", err
	}
	assigned, _ := u.Link.Assignment()
	if assigned.GetTarget().GetHash() != a.Target.Hash { // The inputs are another want's, or there is no server.
		return nil, "", link.ErrOffline
	}
	if err := u.Workspace.Expand(ctx, s, a, assigned.GetInputs()); err != nil {
		return nil, "", err
	}
	if p, err = u.Workspace.Plan(ctx, a, u.options(*a)); err != nil {
		return nil, "", err
	}
	if limit := u.policy(*a).GetMaxCost(); limit != pb.Cost_COST_UNSPECIFIED && p.Cost > limit {
		return nil, "", fmt.Errorf("the apply allowed no more than a %s, and on this node it takes a %s; apply again with a higher --max-cost, such as reboot",
			disruption.CostName(limit), p.Why)
	}
	if err := u.Machine.Pull(ctx, p); err != nil {
		return nil, "", err
	}
	if a.Cost = p.Cost; a.Cost > pb.Cost_COST_UNCHANGED {
		unhealthy, err = u.baseline(ctx, a, p)
	}
	if err == nil && unhealthy != "" && s.StayedUnhealthy == a.Target.Hash {
		err = fmt.Errorf("it was unhealthy before this update and stayed so, and tries again once its checks pass (%s)", unhealthy)
	}
	return p, unhealthy, err
}

func (u *Updater) options(a journal.Attempt) resource.Options {
	policy := u.policy(a)
	return resource.Options{
		Policy: policy.GetDisruption(), Repair: a.Repair || repairsDrift(policy), Proven: policy.GetProvenVersions(),
		FallbackOptional: policy.GetRollout().GetBootFallback() == pb.BootFallbackPolicy_BOOT_FALLBACK_POLICY_OPTIONAL,
	}
}
