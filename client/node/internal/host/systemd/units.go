package systemd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	// steadyAfter is how long a service must stay up. Most count as started before their program has read its config.
	steadyAfter = 3 * time.Second
	// downWithin is how long a shutdown may take to get round to this process.
	downWithin = 30 * time.Minute
)

type state struct {
	load, active, sub string
	job               struct {
		ID   uint32
		Path dbus.ObjectPath
	}
	since uint64 // microseconds of the monotonic clock
	// restarts counts the times that systemd has restarted a service by itself.
	restarts uint32
}

func stateOf(ctx context.Context, name string) (s state, err error) {
	err = call(ctx, func(ctx context.Context, b bus) error {
		unit, err := b.unit(ctx, name)
		if err != nil {
			return err
		}
		// In this order, a unit that moves on meanwhile looks younger than it is, and never steadier.
		err = errors.Join(property(ctx, unit, "Unit", "Job", &s.job), property(ctx, unit, "Unit", "LoadState", &s.load),
			property(ctx, unit, "Unit", "ActiveState", &s.active), property(ctx, unit, "Unit", "SubState", &s.sub),
			property(ctx, unit, "Unit", "ActiveEnterTimestampMonotonic", &s.since))
		if err == nil && path.Ext(name) == ".service" && s.load == "loaded" {
			err = property(ctx, unit, "Service", "NRestarts", &s.restarts)
		}
		return err
	})
	return s, err
}

// Trouble implements host.Systemd.
func (Manager) Trouble(ctx context.Context, unit string) (string, error) {
	if strings.HasSuffix(unit, "@"+path.Ext(unit)) {
		return "", nil // A template does not run.
	}
	s, err := stateOf(ctx, unit)
	var now unix.Timespec
	err = errors.Join(err, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	starting := s.job.ID != 0 || s.active != "active" && s.active != "inactive"
	young := s.sub == "running" && time.Duration(now.Nano())-time.Duration(s.since)*time.Microsecond < steadyAfter
	switch {
	case err != nil:
		return "", err
	case s.load == "not-found", s.load == "masked":
		return "", nil
	case s.load != "loaded":
		return "cannot be loaded; `systemctl status " + unit + "` says why", nil
	case s.active == "failed":
		return "has failed", nil
	case strings.Contains(s.sub, "auto-restart"), s.restarts > 0 && (starting || young): // Caught between two failures.
		return "keeps failing", nil
	case starting:
		return host.Starting, nil
	case young:
		return host.JustStarted, nil
	}
	return "", nil
}

// Active says whether a unit runs, or is about to.
func (Manager) Active(ctx context.Context, unit string) (bool, error) {
	s, err := stateOf(ctx, unit)
	return err == nil && s.active != "inactive" && s.active != "failed", err
}

// Running implements host.Systemd.
func (Manager) Running(ctx context.Context) (names []string, err error) {
	var units []sd.UnitStatus
	err = call(ctx, func(ctx context.Context, b bus) error {
		return b.manager.CallWithContext(ctx, manager+"ListUnitsByPatterns", 0, []string{"running"}, []string{"*.service"}).Store(&units)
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

// Start waits for the job's result.
func (Manager) Start(ctx context.Context, unit string) error {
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
