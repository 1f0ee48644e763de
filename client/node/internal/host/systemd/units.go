package systemd

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
)

// downWithin is how long a shutdown may take to get round to this process.
const downWithin = 30 * time.Minute

// Running implements host.Systemd.
func (Manager) Running(ctx context.Context) (names []string, err error) {
	var units []sd.UnitStatus
	err = call(ctx, func(ctx context.Context, b bus) error {
		// Only a mount with a file, which may be made from fstab, is made at boot. Containers have thousands of others.
		var mounts []sd.UnitFile
		if err := b.manager.CallWithContext(ctx, manager+"ListUnitFilesByPatterns", 0, []string{}, []string{"*.mount"}).Store(&mounts); err != nil {
			return err
		}
		patterns := []string{"*.service", "*.socket"}
		for _, mount := range mounts {
			patterns = append(patterns, path.Base(mount.Path))
		}
		return b.manager.CallWithContext(ctx, manager+"ListUnitsByPatterns", 0, []string{"active"}, patterns).Store(&units)
	})
	for _, unit := range units {
		names = append(names, unit.Name)
	}
	slices.Sort(names)
	return names, err
}

// Instances implements host.Systemd.
func (Manager) Instances(ctx context.Context, template string) (names []string, err error) {
	var units []sd.UnitStatus
	err = call(ctx, func(ctx context.Context, b bus) error {
		pattern := strings.Replace(template, "@", "@*", 1)
		return b.manager.CallWithContext(ctx, manager+"ListUnitsByPatterns", 0, []string{}, []string{pattern}).Store(&units)
	})
	for _, unit := range units {
		names = append(names, unit.Name)
	}
	slices.Sort(names)
	return names, err
}

// Booting implements host.Systemd.
func (Manager) Booting(ctx context.Context) (bool, error) {
	var state string
	err := call(ctx, func(ctx context.Context, b bus) error {
		return property(ctx, b.manager, "Manager", "SystemState", &state)
	})
	return state == "initializing" || state == "starting", err
}

// MainPID returns a service's, which is 0 if it does not run.
func (Manager) MainPID(ctx context.Context, name string) (pid uint32, err error) {
	err = call(ctx, func(ctx context.Context, b bus) error {
		unit, err := b.unit(ctx, name)
		if err != nil {
			return err
		}
		return property(ctx, unit, "Service", "MainPID", &pid)
	})
	return pid, err
}

// Reload implements host.Systemd.
func (m Manager) Reload(ctx context.Context, unit string) error {
	if active, err := m.Active(ctx, unit); err != nil || !active {
		return err
	}
	err := await(ctx, "ReloadUnit", "reloading", unit)
	if is(err, "systemd1.JobTypeNotApplicable") {
		return fmt.Errorf("%s has no ExecReload=, so it cannot be reloaded; make its rule a Restart", unit)
	}
	return err
}

// Start forgets earlier failures, as Restart does. A socket fails again while its service is past the start limit, so that is
// forgotten too.
func (Manager) Start(ctx context.Context, unit string) error {
	s, err := stateOf(ctx, unit)
	if err != nil {
		return err
	}
	for _, name := range append(s.triggered, unit) {
		if err := forgive(ctx, name); err != nil {
			return err
		}
	}
	return await(ctx, "StartUnit", "starting", unit)
}

// Restart forgets earlier failures, so that the start limit which a bad config used up does not refuse the good one.
func (Manager) Restart(ctx context.Context, unit string) error {
	if err := forgive(ctx, unit); err != nil {
		return err
	}
	return await(ctx, "RestartUnit", "restarting", unit)
}

// Stop leaves the unit not failed.
func (Manager) Stop(ctx context.Context, unit string) error {
	if err := await(ctx, "StopUnit", "stopping", unit); err != nil && !is(err, "systemd1.NoSuchUnit") {
		return err
	}
	return forgive(ctx, unit)
}

// Settle implements host.Systemd.
func (Manager) Settle(ctx context.Context, unit string) error {
	for {
		if s, err := stateOf(ctx, unit); err != nil {
			return err
		} else if !s.queued && s.active != "deactivating" {
			return forgive(ctx, unit)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s has not finished stopping: %w", unit, ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func forgive(ctx context.Context, unit string) error {
	err := call(ctx, func(ctx context.Context, b bus) error {
		return b.manager.CallWithContext(ctx, manager+"ResetFailedUnit", 0, unit).Err
	})
	if is(err, "systemd1.NoSuchUnit") {
		return nil
	}
	return err
}

func await(ctx context.Context, method, doing, unit string) error {
	err := session(ctx, func(b bus) error {
		result, err := b.job(ctx, method, unit)
		if err != nil || result == "done" {
			return err
		}
		return fmt.Errorf("the job's result is %q; `journalctl -u %s` says why", result, unit)
	})
	if err != nil {
		return fmt.Errorf("%s %s: %w", doing, unit, err)
	}
	return nil
}

// Reboot waits to be stopped by the shutdown.
func (Manager) Reboot(ctx context.Context) error {
	err := call(ctx, func(ctx context.Context, b bus) error {
		return b.manager.CallWithContext(ctx, manager+"StartUnit", 0, "reboot.target", "replace-irreversibly").Err
	})
	// A transaction is destructive if a shutdown is under way already.
	if err != nil && !is(err, "systemd1.TransactionIsDestructive", "systemd1.ShuttingDown") {
		return fmt.Errorf("rebooting: %w", err)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(downWithin):
		return fmt.Errorf("the machine is still up %s after it was told to reboot", downWithin)
	}
}
