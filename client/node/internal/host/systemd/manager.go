package systemd

import (
	"context"
	"errors"
	"path"

	sd "github.com/coreos/go-systemd/v22/dbus"

	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// DaemonReload returns when the reload is over.
func (Manager) DaemonReload(ctx context.Context) error {
	return call(ctx, func(ctx context.Context, conn *sd.Conn) error { return conn.ReloadContext(ctx) })
}

// Booting implements host.Systemd.
func (Manager) Booting(ctx context.Context) (booting bool, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		state, err := conn.SystemStateContext(ctx)
		booting = err == nil && (state.Value.Value() == "initializing" || state.Value.Value() == "starting")
		return err
	})
	return booting, err
}

// MainPID returns a service's, which is 0 if it does not run.
func (Manager) MainPID(ctx context.Context, name string) (pid uint32, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		property, err := conn.GetServicePropertyContext(ctx, name, "MainPID")
		if err != nil {
			return err
		}
		return property.Value.Store(&pid)
	})
	return pid, err
}

// FileState is what `systemctl is-enabled` says of a unit, or "" if it has no file. It needs no reload first.
func (Manager) FileState(ctx context.Context, unit string) (state string, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		files, err := conn.ListUnitFilesByPatternsContext(ctx, nil, []string{unit})
		for _, file := range files {
			if path.Base(file.Path) == unit {
				state = file.Type
			}
		}
		return err
	})
	return state, err
}

// Enable makes the links that one of Lockstep's own units asks for.
func (Manager) Enable(ctx context.Context, unit string) error {
	return call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		const runtime, force = false, false
		_, changes, err := conn.EnableUnitFilesContext(ctx, []string{unit}, runtime, force)
		for _, change := range changes { // systemd does not make them outlast a power cut.
			dir := path.Dir(change.Filename)
			err = errors.Join(err, disk.SyncDir(dir), disk.SyncDir(path.Dir(dir)))
		}
		return err
	})
}

// Disable removes every link to one of Lockstep's own units.
func (Manager) Disable(ctx context.Context, unit string) error {
	return call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		const runtime = false
		_, err := conn.DisableUnitFilesContext(ctx, []string{unit}, runtime)
		return err
	})
}
