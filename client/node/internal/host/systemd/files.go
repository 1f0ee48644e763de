package systemd

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// Manager implements host.Systemd.
type Manager struct{}

// Enablement reads the disk, so it needs no reload first.
func (Manager) Enablement(ctx context.Context, unit string) (host.Enablement, error) {
	var state string
	err := call(ctx, func(ctx context.Context, b bus) error {
		return b.manager.CallWithContext(ctx, manager+"GetUnitFileState", 0, unit).Store(&state)
	})
	if is(err, "DBus.Error.FileNotFound", "systemd1.NoSuchUnit") {
		return host.Missing, nil
	}
	switch state {
	case "enabled":
		return host.Enabled, err
	case "disabled", "enabled-runtime", "linked", "linked-runtime":
		return host.Disabled, err
	case "alias":
		return host.Alias, err
	case "masked", "masked-runtime":
		return host.Masked, err
	}
	return host.Static, err
}

type linkChange struct{ Type, Link, Target string }

// Enable implements host.Systemd.
func (Manager) Enable(ctx context.Context, unit string) error {
	return link(ctx, "EnableUnitFiles", unit)
}

// Preset implements host.Systemd.
func (Manager) Preset(ctx context.Context, unit string) error {
	return link(ctx, "PresetUnitFiles", unit)
}

func link(ctx context.Context, method, unit string) error {
	return call(ctx, func(ctx context.Context, b bus) error {
		const runtime, force = false, false
		var installs bool
		var changes []linkChange
		if err := b.manager.CallWithContext(ctx, manager+method, 0, []string{unit}, runtime, force).Store(&installs, &changes); is(err, "systemd1.UnitGenerated") {
			return nil // Its generator makes its links.
		} else if err != nil {
			return err
		}
		return flush(changes)
	})
}

// Disable implements host.Systemd.
func (Manager) Disable(ctx context.Context, unit string) error {
	return call(ctx, func(ctx context.Context, b bus) error {
		const runtime = false
		var changes []linkChange
		if err := b.manager.CallWithContext(ctx, manager+"DisableUnitFiles", 0, []string{unit}, runtime).Store(&changes); err != nil {
			return err
		}
		return flush(changes)
	})
}

// flush makes links outlast a power cut, which systemd does not see to.
func flush(changes []linkChange) error {
	for _, change := range changes {
		if err := disk.SyncDir(filepath.Dir(change.Link)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return disk.SyncDir(disruption.UnitDir)
}

// DaemonReload returns when the reload is over.
func (Manager) DaemonReload(ctx context.Context) error {
	return call(ctx, func(ctx context.Context, b bus) error { return b.manager.CallWithContext(ctx, manager+"Reload", 0).Err })
}
