package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	"github.com/lockstep-fleet/lockstep/client/node/internal/update"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

// sighting is where the guard notes the journal that it last saw, and since when. It ends with the boot. A soft reboot
// keeps it, but then the early unit writes the journal.
const sighting = "/run/lockstep-guard"

// Guard is what the daemon's own units run during an update. They run a copy of the program that called Run, with the
// arguments "guard" and an occasion: "boot", "shutdown" or "timer". So a program that calls Run on a real host must
// pass those on to Guard.
func Guard(ctx context.Context, cfg Config, occasion string) error {
	d := newDaemon(Config{Logger: cfg.Logger})
	work := map[string]func(*update.Updater, context.Context) error{
		"boot": (*update.Updater).AtBoot, "shutdown": (*update.Updater).AtShutdown, "timer": (*update.Updater).TakeOver,
	}[occasion]
	if work == nil {
		return fmt.Errorf("the guard runs at boot, shutdown or timer, not %q", occasion)
	}
	if err := d.settle(); err != nil {
		return err
	}
	s, err := journal.Peek(d.stateDir())
	if err != nil || !update.Switched(s.Attempt) {
		return err
	}
	if occasion == "timer" {
		if still, err := d.stillFor(); err != nil || still < update.GuardTimeout(s.Attempt) {
			return err
		}
	}
	unlock, err := disk.Lock(filepath.Join(d.stateDir(), "lock"))
	if errors.Is(err, disk.ErrLocked) {
		// The daemon runs, and its watchdog sees to it that it does not hang. Its next restart must not pass for a long absence.
		return os.RemoveAll(sighting)
	} else if err != nil {
		return err
	}
	machine, err := d.openHost(ctx, d.Root)
	var j *journal.Journal
	if err == nil {
		j, err = d.openJournal(d.stateDir())
	}
	if err == nil {
		keys := revoked.Open(machine, d.stateDir(), d.Logger)
		keys.Sweep(ctx)
		u, _, _ := d.updater(ctx, machine, j, link.New(j, nil, d.Logger), keys, "")
		if self, err := loadIdentity(d.stateDir()); err == nil {
			u.Name = self.Name
		}
		err = work(u, ctx)
	}
	if unlock(); ctx.Err() != nil {
		return nil
	}
	if occasion == "timer" && machine.Systemd != nil {
		err = errors.Join(err, machine.Systemd.Restart(ctx, service.Daemon))
	}
	return err
}

// stillFor says for how long the journal has not been written, by a clock that does not jump.
func (d *daemon) stillFor() (time.Duration, error) {
	var now unix.Timespec
	info, err := os.Stat(filepath.Join(d.stateDir(), journal.FileName))
	if err := errors.Join(err, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)); err != nil {
		return 0, err
	}
	var written, since int64
	if seen, err := os.ReadFile(sighting); err == nil {
		if _, err := fmt.Sscan(string(seen), &written, &since); err == nil && written == info.ModTime().UnixNano() {
			return time.Duration(now.Nano() - since), nil
		}
	}
	return 0, os.WriteFile(sighting, fmt.Appendln(nil, info.ModTime().UnixNano(), now.Nano()), 0o600)
}
