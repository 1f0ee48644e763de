package update

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
)

const (
	// inspectEvery is how often a node at rest looks at what it manages. Looking costs a stat a path, and unlike inotify
	// it has no limit to run into, and misses nothing when a directory above is replaced or mounted over.
	inspectEvery = 750 * time.Millisecond
	// examineEvery is how often it runs its health checks while a rollout's step depends on them.
	examineEvery = 2 * time.Second
	// answerWithin bounds them, since a soak goes on for as long as they hang.
	answerWithin = 30 * time.Second
	maxDrifted   = 100
)

// rest watches for drift, and if asked to for ill health and for a change of plan, until it is interrupted.
func (u *Updater) rest(ctx context.Context, s journal.State) error {
	if s.Attempt.Step == awaitGrant && s.Attempt.Drained {
		return u.undrainMeanwhile(ctx, s)
	}
	var examined time.Time
	for ok := true; ok; ok = u.Clock.Sleep(ctx, inspectEvery) {
		u.preview(ctx)
		if u.inspect(ctx); u.Clock.Now().Sub(examined) >= examineEvery && u.examine(ctx) {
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
	drifted, err := u.Planner.Drifted(ctx, s) // After an error, the next plan fails for the same reason, and reports it.
	if drifted = drifted[:min(len(drifted), maxDrifted)]; err != nil || slices.Equal(drifted, s.Drifted) {
		return
	}
	if err := u.Journal.Update(func(s *journal.State) { s.Drifted = drifted }); err != nil {
		u.Log.Error("cannot report drift", "error", err)
		return
	}
	u.Log.Info("what has drifted changed", "paths", drifted)
}

// examine journals whether the node is healthy, and says whether it ran the checks.
func (u *Updater) examine(ctx context.Context) bool {
	s, _ := u.Journal.Read()
	assigned, _ := u.Link.Assignment()
	// Until Done has its receipt, the server does not know that the node is one to watch.
	if assigned == nil || underWay(s) || len(s.Outbox) > 0 {
		return false
	}
	var unhealthy string
	if assigned.GetWatchHealth() {
		check, cancel := u.timeout(ctx, min(healthTimeout.of(assigned.GetRollout()).AsDuration(), answerWithin))
		err := cmp.Or(u.Hooks(s.Current.Name, s.Current.Name).RunAll(check, hooks.Health), u.failedService(check, s.Services))
		if cancel(); err != nil {
			unhealthy = tidy(err.Error())
		}
	}
	// A check's output may differ at every run, and an idle fleet must not keep writing.
	if ctx.Err() == nil && (unhealthy == "") != (s.Unhealthy == "") {
		u.Log.Info("the node's health changed", "unhealthy", unhealthy)
		if err := u.Journal.Update(func(s *journal.State) { s.Unhealthy = unhealthy }); err != nil {
			u.Log.Error("cannot report it", "error", err)
		}
	}
	return assigned.GetWatchHealth()
}

func (u *Updater) failedService(ctx context.Context, units []string) error {
	for _, unit := range units {
		if trouble, err := u.Machine.Systemd.Trouble(ctx, unit); err != nil {
			return err
		} else if host.Broken(trouble) {
			return fmt.Errorf("%s %s", unit, trouble)
		}
	}
	return nil
}
