package update

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// load returns an attempt's plan, and what acts on its units in the direction that the attempt now has.
func (u *Updater) load(ctx context.Context, a journal.Attempt) (*resource.Plan, *activate.Activation, error) {
	p, err := u.Workspace.Stored(ctx, a)
	if err != nil {
		return nil, nil, err
	}
	boot, err := u.Machine.Boot.ID(ctx)
	units := &activate.Activation{Systemd: u.Machine.Systemd, Before: a.Units, Touched: p.Touched()}
	if a.Units == nil {
		units.Before = activate.Snapshot{}
		for _, name := range p.Running {
			units.Before[name] = activate.Steady
		}
	}
	since := a.SwitchBoot
	if units.Back = a.Outcome == phase.RolledBack && a.Brought != nil; units.Back {
		since, units.Brought = a.RebootFrom, a.Brought
	}
	if a.Cost == pb.Cost_COST_REBOOT {
		since = a.DrainBoot
	}
	units.Rebooted = boot != since
	return p, units, err
}

// perform carries out one of a plan's actions. Now is as for Activation.Act.
func (u *Updater) perform(ctx context.Context, p *resource.Plan, units *activate.Activation, action disruption.Action, now host.Units) error {
	if action.Command != nil {
		return u.Machine.RunProgram(ctx, p, action)
	}
	return units.Act(ctx, action, now)
}

// awaitBoot lets the machine start its units, one of which may yet cut the network. A boot that never finishes may be
// nothing new, so it waits no longer than a health check would.
func (u *Updater) awaitBoot(ctx context.Context, a journal.Attempt) {
	ctx, cancel := u.timeout(ctx, u.limit(a, healthTimeout))
	defer cancel()
	for {
		if booting, err := u.Machine.Systemd.Booting(ctx); err != nil || !booting || !u.Clock.Sleep(ctx, firstRetry) {
			return
		}
	}
}

// stopEarly lets units undo their work, as a firewall does, before they lose their files. The files do not wait long for that,
// since converging stops them too.
func (u *Updater) stopEarly(ctx context.Context, a journal.Attempt, units *activate.Activation, losing []string) {
	if len(losing) == 0 || a.Cost == pb.Cost_COST_REBOOT {
		return
	}
	ctx, cancel := u.timeout(ctx, u.limit(a, healthTimeout)/4)
	defer cancel()
	for {
		if stopped, err := units.StopEarly(ctx, losing); err != nil || stopped || !u.Clock.Sleep(ctx, firstRetry) {
			return
		}
	}
}

// jobsAtWork returns a function that says whether a oneshot is still within its time, and reports so. To cut such a job short
// could leave its work half done, so healthTimeout stands still for it.
func (u *Updater) jobsAtWork(ctx context.Context, a journal.Attempt, units *activate.Activation) func() bool {
	return func() bool {
		_, jobs := units.Starting(ctx, u.limit(a, drainTimeout))
		if len(jobs) > 0 {
			u.reporter(pb.Problem_PROBLEM_NOT_HEALTHY_YET, a.Target)(fmt.Errorf("waiting for %s to finish", strings.Join(jobs, ", ")))
		}
		return len(jobs) > 0
	}
}

func (u *Updater) awaitJobs(ctx context.Context, a journal.Attempt, units *activate.Activation) {
	for atWork := u.jobsAtWork(ctx, a, units); atWork(); {
		if !u.Clock.Sleep(ctx, lastHealthRetry) {
			return
		}
	}
}

// tooEarly says whether an error only means that a unit has a problem of at most some weight.
func tooEarly(err error, most activate.Problem) bool {
	fault, ok := errors.AsType[activate.Fault](err)
	return ok && fault.Problem <= most
}
