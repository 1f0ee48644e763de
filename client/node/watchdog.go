package node

import (
	"cmp"
	"context"
	"fmt"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/client/node/internal/update"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

// defaultWatchdog is that of the daemon's own unit.
const defaultWatchdog = 2 * time.Minute

// watch tells systemd that the daemon is up, and goes on telling it so for as long as the updater makes progress. If that ends,
// it tells the server instead, and systemd's watchdog restarts the daemon. It needs no server: a daemon with none must still run.
func watch(ctx context.Context, j *journal.Journal) {
	_, _ = sd.SdNotify(false, sd.SdNotifyReady) // If this fails, systemd says so.
	limit, _ := sd.SdWatchdogEnabled(false)
	limit = cmp.Or(limit, defaultWatchdog)
	progress.Made()
	for backoff.Sleep(ctx, limit/4) {
		if progress.Idle() > limit/2 {
			update.Stuck(j, fmt.Errorf("the daemon has made no progress for %s; a file system that hangs does that", limit/2))
			continue
		}
		update.Stuck(j, nil)
		_, _ = sd.SdNotify(false, sd.SdNotifyWatchdog)
	}
}
