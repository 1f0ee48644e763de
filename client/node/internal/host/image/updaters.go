package image

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Units is what the loader needs from systemd.
type Units interface {
	FileState(ctx context.Context, unit string) (string, error)
	Active(ctx context.Context, unit string) (bool, error)
	Stop(ctx context.Context, unit string) error
	QueueStart(ctx context.Context, units ...string) error
}

const (
	zincatiUnit = "zincati.service"
	// stoppedFile lists the updaters that were stopped for a change. A reboot ends their stop, and the file with it.
	stoppedFile = "run/lockstep-stopped-updaters"
)

var stagesUpdates = regexp.MustCompile(`(?m)^\s*AutomaticUpdatePolicy\s*=\s*(stage|ex-stage|apply)\b`)

// Updaters implements host.Loader.
func (l *Loader) Updaters(ctx context.Context) ([]host.Updater, error) {
	zincati, err := zincatiUpdates(l.root)
	if err != nil {
		return nil, err
	}
	settings, _ := os.ReadFile(filepath.Join(l.root, "etc/rpm-ostreed.conf")) // Without it, rpm-ostree does not update.
	var on []host.Updater
	for _, u := range []struct {
		unit    string
		updates bool
	}{{zincatiUnit, zincati}, {"bootc-fetch-apply-updates.timer", true}, {"rpm-ostreed-automatic.timer", stagesUpdates.Match(settings)}} {
		if !u.updates {
			continue
		}
		state, err := l.units.FileState(ctx, u.unit)
		if err != nil {
			return nil, err
		}
		active, err := l.units.Active(ctx, u.unit)
		if err != nil {
			return nil, err
		}
		if state == "enabled" || active {
			on = append(on, host.Updater{Unit: u.unit, Remedy: "`systemctl mask --now " + u.unit + "`"})
		}
	}
	return on, nil
}

// stopUpdaters keeps them from replacing a deployment that is about to be staged, or rebooting into it. The config masks them,
// but its files change only at the shutdown.
func (l *Loader) stopUpdaters(ctx context.Context) error {
	updaters, err := l.Updaters(ctx)
	if err != nil {
		return err
	}
	file := filepath.Join(l.root, stoppedFile)
	stopped, err := disk.ReadText(file)
	if err != nil {
		return err
	}
	for _, updater := range updaters {
		if active, err := l.units.Active(ctx, updater.Unit); err != nil {
			return err
		} else if active {
			stopped += updater.Unit + "\n"
			if err := disk.Write(file, []byte(stopped), 0o600); err != nil {
				return err
			}
		}
		if err := l.units.Stop(ctx, updater.Unit); err != nil { // One that is still starting is not active.
			return err
		}
	}
	return nil
}

// resumeUpdaters undoes stopUpdaters, for a change that ends with no reboot.
func (l *Loader) resumeUpdaters(ctx context.Context) error {
	file := filepath.Join(l.root, stoppedFile)
	stopped, err := disk.ReadText(file)
	if err != nil || stopped == "" {
		return err
	}
	for unit := range strings.FieldsSeq(stopped) {
		state, err := l.units.FileState(ctx, unit)
		if err == nil && !strings.HasPrefix(state, "masked") {
			err = l.units.QueueStart(ctx, unit)
		}
		if err != nil {
			return err
		}
	}
	return os.Remove(file)
}

// zincatiUpdates reads Zincati's settings: fragments in the order of their names, and of two with one name, that in the
// later directory.
func zincatiUpdates(root string) (bool, error) {
	fragments := map[string]string{}
	for _, dir := range []string{"usr/lib", "etc", "run"} {
		paths, _ := filepath.Glob(filepath.Join(root, dir, "zincati/config.d/*.toml"))
		for _, path := range paths {
			fragments[filepath.Base(path)] = path
		}
	}
	var settings struct{ Updates struct{ Enabled bool } }
	settings.Updates.Enabled = true
	for _, name := range slices.Sorted(maps.Keys(fragments)) {
		data, err := os.ReadFile(fragments[name])
		if err == nil {
			err = toml.Unmarshal(data, &settings)
		}
		if err != nil {
			return false, fmt.Errorf("reading %s: %w", fragments[name], err)
		}
	}
	return settings.Updates.Enabled, nil
}
