package image

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// Units is what the loader needs to know from systemd.
type Units interface {
	FileState(ctx context.Context, unit string) (string, error)
	Active(ctx context.Context, unit string) (bool, error)
}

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
	}{{"zincati.service", zincati}, {"bootc-fetch-apply-updates.timer", true}, {"rpm-ostreed-automatic.timer", stagesUpdates.Match(settings)}} {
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
