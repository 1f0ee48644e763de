package update

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
)

const (
	// inspectEvery is how often a node at rest looks at what it manages. It examines only the paths of which the kernel has
	// told meanwhile, so however busy those are, each costs one look.
	inspectEvery = 750 * time.Millisecond
	// examineEvery is how often it runs its health checks while a rollout's step depends on them.
	examineEvery = 2 * time.Second
	// answerWithin bounds them, since a soak goes on for as long as they hang.
	answerWithin = 30 * time.Second
	maxDrifted   = 100
	// factsSettleWithin is how long after a repair a change of facts is taken to come from that repair, and so is not repaired.
	factsSettleWithin = time.Hour
)

// rest watches for drift, and if asked to for ill health and for a change of plan, until it is interrupted.
func (u *Updater) rest(ctx context.Context, s journal.State) error {
	if s.Attempt.Step == awaitGrant && s.Attempt.Drained {
		return u.undrainMeanwhile(ctx, s)
	}
	var examined time.Time
	for ok := true; ok; ok = u.Clock.Sleep(ctx, inspectEvery) {
		u.preview(ctx)
		u.inspect(ctx)
		if u.examine(ctx, u.Clock.Now().Sub(examined) >= examineEvery) {
			examined = u.Clock.Now()
		}
	}
	return nil
}

func underWay(s journal.State) bool { return s.Attempt.ID != "" && s.Attempt.Step != awaitGrant }

// inspect journals what has drifted, unless an update is under way.
func (u *Updater) inspect(ctx context.Context) {
	s, _ := u.Journal.Read()
	if underWay(s) {
		return
	}
	drifted := u.drifted(ctx, s)
	if slices.Equal(drifted, s.Drifted) {
		return
	}
	unrepairable := s.Unrepairable
	if u.Clock.Now().Sub(s.Expansion.Refreshed) < factsSettleWithin {
		unrepairable = union(unrepairable, u.Workspace.Outdated(ctx, s))
	}
	u.Journal.Note(func(s *journal.State) {
		s.Drifted = drifted
		s.Unrepairable = slices.DeleteFunc(slices.Clone(unrepairable), func(path string) bool { return !slices.Contains(drifted, path) })
	})
	u.Log.Info("what has drifted changed", "paths", drifted)
}

// drifted lists what differs from a state's ledger, or from what the machine's facts now call for. After
// an error that is what the state has, and the next plan fails for the
// same reason, and reports it.
func (u *Updater) drifted(ctx context.Context, s journal.State) []string {
	drifted, err := u.Workspace.Drifted(ctx, s)
	if err != nil {
		return s.Drifted
	}
	drifted = union(drifted, u.Workspace.Outdated(ctx, s))
	return drifted[:min(len(drifted), maxDrifted)]
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// examine reports on the node's health while a rollout depends on that: while the node is a canary, and while it waits for a
// grant that it asked for as an unhealthy node. It runs the checks if they are due or asked for, and says whether it did.
func (u *Updater) examine(ctx context.Context, due bool) bool {
	s, _ := u.Journal.Read()
	assigned, _ := u.Link.Assignment()
	switch request := assigned.GetHealthRequest(); {
	case assigned == nil || underWay(s) || len(s.Outbox) > 0: // Until Done has its receipt, the server does not know whom to watch.
		return false
	case !assigned.GetWatchHealth() && len(s.Attempt.Failing) == 0:
		u.noteHealth("", 0)
		return false
	case !due && request == s.HealthRequest:
		return false
	}
	check, cancel := u.timeout(ctx, min(healthTimeout.of(assigned.GetRollout()).AsDuration(), answerWithin))
	err := runHooks(check, u.Hooks(s.Current.Name, s.Current.Name), hooks.Health)
	if err == nil && assigned.GetWatchHealth() {
		err = u.checkServices(check, s)
	}
	var unhealthy string
	if cancel(); err != nil {
		unhealthy = u.tidy(err.Error())
	}
	if ctx.Err() == nil {
		u.noteHealth(unhealthy, assigned.GetHealthRequest())
	}
	return true
}

// checkServices names a unit that the last update touched, and that has since failed or stopped.
func (u *Updater) checkServices(ctx context.Context, s journal.State) error {
	if len(s.Services) == 0 {
		return nil
	}
	now, err := u.Machine.Systemd.Units(ctx, s.Services...)
	if err != nil {
		return err
	}
	before := activate.Snapshot{}
	for _, name := range s.Running {
		before[name] = activate.Steady
	}
	for _, fault := range activate.Diff(before, now, activate.Touched{Watched: s.Services}).Faults {
		if fault.Problem >= activate.Stopped {
			return fault
		}
	}
	return nil
}
