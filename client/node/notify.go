package node

import (
	"context"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
)

// notify tells systemd that the daemon is up, and goes on telling it so while the journal answers. It needs no server:
// a daemon with none must still run. Outside systemd it does nothing.
func notify(ctx context.Context, j *journal.Journal) {
	_, _ = sd.SdNotify(false, sd.SdNotifyReady) // If this fails, systemd says so.
	limit, _ := sd.SdWatchdogEnabled(false)
	for limit > 0 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(limit / 4):
			j.Read()
			_, _ = sd.SdNotify(false, sd.SdNotifyWatchdog)
		}
	}
}
