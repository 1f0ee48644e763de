package update

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
)

const (
	// inspectEvery is how often a node at rest looks at what it manages. Looking costs a stat a path, and unlike inotify
	// it has no limit to run into, and misses nothing when a directory above is replaced or mounted over.
	inspectEvery = 750 * time.Millisecond
	maxDrifted   = 100
)

// rest watches for drift until it is interrupted.
func (u *Updater) rest(ctx context.Context, s journal.State) error {
	if s.UndrainOwed && s.Attempt.Step == awaitGrant {
		return u.undrainMeanwhile(ctx, s.Attempt)
	}
	for ok := true; ok; ok = sleep(ctx, inspectEvery) {
		u.inspect(ctx)
	}
	return nil
}

// inspect journals what has drifted, unless an update is under way.
func (u *Updater) inspect(ctx context.Context) {
	s, _ := u.Journal.Read()
	if s.Attempt.ID != "" && s.Attempt.Step != awaitGrant {
		return
	}
	if u.inspector == nil || u.inspecting != s.Ledger {
		ledger, err := u.ledger(ctx, s)
		if err != nil {
			return // The next plan fails for the same reason, and reports it.
		}
		u.inspector, u.inspecting = &change.Inspector{Machine: u.Machine, Ledger: ledger}, s.Ledger
	}
	drifted, err := u.inspector.Drifted(ctx)
	if drifted = drifted[:min(len(drifted), maxDrifted)]; err != nil || slices.Equal(drifted, s.Drifted) {
		return
	}
	if err := u.Journal.Update(func(s *journal.State) { s.Drifted = drifted }); err != nil {
		u.Log.Error("cannot report drift", "error", err)
		return
	}
	u.Log.Info("what has drifted changed", "paths", drifted)
}
