package update

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// baselineTries is how often a health check must fail before the update to count as failing, and settleWithin is how long a
// snapshot waits for services that have only just started.
const (
	baselineTries = 4
	settleWithin  = 4 * time.Second
)

// baseline notes which health checks fail before the drain, and says how. A node that has yet to recover from a rollback is
// held to the baseline from before that.
func (u *Updater) baseline(ctx context.Context, a *journal.Attempt, p *resource.Plan) (unhealthy string, err error) {
	if s, _ := u.Journal.Read(); s.UnmetBaseline != nil {
		a.Baseline = *s.UnmetBaseline
		return "", nil
	}
	a.Failing, unhealthy, err = u.failingChecks(ctx, *a, p)
	return unhealthy, err
}

// failingChecks names the health checks that fail again and again, and says how the first does.
func (u *Updater) failingChecks(ctx context.Context, a journal.Attempt, p *resource.Plan) (failing []string, how string, err error) {
	runner := u.hooks(a)
	names, err := runner.List(hooks.Health)
	for _, name := range names {
		var failure error
		check, cancel := u.timeout(ctx, u.limit(a, healthTimeout))
		for try := range baselineTries {
			if failure = runner.Run(check, hooks.Health, name); failure == nil || try == baselineTries-1 || !u.Clock.Sleep(check, firstRetry<<try) {
				break
			}
		}
		switch cancel(); {
		case ctx.Err() != nil:
			return nil, "", ctx.Err()
		case errors.Is(failure, hooks.ErrCannotRun): // It says nothing of the machine. If the update rewrites it, it is judged afterwards.
			if !u.brings(a, p, name) {
				return nil, "", failure
			}
		case failure != nil:
			failing, how = append(failing, hookName(name)), cmp.Or(how, u.tidy(failure.Error()))
		}
	}
	return failing, how, err
}

// brings says whether a plan writes a health check.
func (u *Updater) brings(a journal.Attempt, p *resource.Plan, name string) bool {
	_, changed := maps.Collect(changedHooks(u.hooks(a), p, hooks.Health))[name]
	return changed
}

// snapshot returns how the units stand. The attempt's earlier one knows what the drain has stopped.
func (u *Updater) snapshot(ctx context.Context, a journal.Attempt, p *resource.Plan) (activate.Snapshot, error) {
	// A service that the plan brings is listed in any case if it runs, and a stand-in would take its name for a shipped one's.
	names := slices.DeleteFunc(p.Touched().Names(), func(name string) bool {
		return strings.HasSuffix(name, ".service") && slices.Contains(p.Brought, name)
	})
	for began := u.Clock.Now(); ; {
		now, err := u.Machine.Systemd.Units(ctx, names...)
		if err != nil {
			return nil, err
		}
		if !activate.Settling(now) || u.Clock.Now().Sub(began) > settleWithin || !u.Clock.Sleep(ctx, firstRetry) {
			snapshot := activate.Take(now, a.Units)
			if s, _ := u.Journal.Read(); s.UnmetBaseline != nil {
				maps.Copy(snapshot, s.UnmetBaseline.Units)
			}
			return snapshot, ctx.Err()
		}
	}
}

// failureKind says how far a failure after the switch is the update's fault. The kinds go from least to most.
type failureKind int

const (
	// unhealthyBefore is a check or a unit that failed before the update too.
	unhealthyBefore failureKind = iota
	// failsWhileDrained is a check that the drain made fail, and that can be judged only with the node in service.
	failsWhileDrained
	// newFailure is any other.
	newFailure
)

// judge returns the failure that is most the update's fault, of all the health checks and the units. None is ever passed over.
func (u *Updater) judge(ctx context.Context, a journal.Attempt, p *resource.Plan, units *activate.Activation) (worst failureKind, err error) {
	add := func(e failureKind, failure error) {
		if failure != nil && (err == nil || e > worst) {
			worst, err = e, failure
		}
	}
	unconverged := units.Converge(ctx)
	runner := u.hooks(a)
	names, unlisted := runner.List(hooks.Health)
	add(newFailure, unlisted)
	// If the drain stopped units and a boot has started them again, the node is as fit as before the drain.
	stillDrained := !a.InService && (!units.Rebooted || !a.Units.Has(activate.Drained))
	for _, name := range names {
		e := newFailure
		switch {
		case slices.Contains(a.Failing, hookName(name)):
			if !u.brings(a, p, name) {
				e = unhealthyBefore
			}
		case slices.Contains(a.FailingDrained, hookName(name)) && stillDrained:
			e = failsWhileDrained
		}
		if add(e, runner.Run(ctx, hooks.Health, name)); err != nil && worst == newFailure {
			return worst, err
		}
	}
	add(newFailure, u.Machine.CheckDaemon(p))
	if fault, ok := errors.AsType[activate.Fault](unconverged); ok && fault.Role == activate.Broken && len(a.Failing) > 0 {
		add(unhealthyBefore, unconverged)
	} else {
		add(newFailure, unconverged)
	}
	return worst, err
}

// recovered says what keeps a node from being as healthy as a baseline, after one more round of stops and starts.
func (u *Updater) recovered(ctx context.Context, a journal.Attempt, was journal.Baseline, units *activate.Activation) error {
	if err := units.Converge(ctx); err != nil {
		return err
	}
	passed := func(name string) bool { return !slices.Contains(was.Failing, name) }
	if err := u.checksBut(ctx, a, slices.Concat(was.Failing, was.FailingDrained)); err != nil || !slices.ContainsFunc(was.FailingDrained, passed) {
		return err
	}
	if err := u.tryUndrain(ctx, a); err != nil { // The rest pass only in service.
		return err
	}
	return u.checksBut(ctx, a, was.Failing)
}

// checksBut runs the health checks, but for some.
func (u *Updater) checksBut(ctx context.Context, a journal.Attempt, failing []string) error {
	ctx, cancel := u.timeout(ctx, u.limit(a, healthTimeout))
	defer cancel()
	return runHooks(ctx, u.hooks(a), hooks.Health, failing...)
}

// noteHealth makes a result the node's report. A check's output may differ at every run, and an idle fleet must not keep
// writing, so the first words stand for as long as the node is unhealthy.
func (u *Updater) noteHealth(unhealthy string, request int64) {
	switch s, _ := u.Journal.Read(); {
	case (unhealthy == "") != (s.Unhealthy == ""):
		u.Log.Info("the node's health changed", "unhealthy", unhealthy)
	case request == s.HealthRequest:
		return
	default:
		unhealthy = s.Unhealthy
	}
	u.Journal.Note(func(s *journal.State) { s.Unhealthy, s.HealthRequest = unhealthy, request })
}

var reasons = map[failureKind]pb.FailureReason{
	unhealthyBefore:   pb.FailureReason_FAILURE_REASON_STILL_UNHEALTHY,
	failsWhileDrained: pb.FailureReason_FAILURE_REASON_UNHEALTHY,
	newFailure:        pb.FailureReason_FAILURE_REASON_UNHEALTHY,
}
