package image

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

type enabledUnits []string

func (u enabledUnits) FileState(_ context.Context, unit string) (string, error) {
	if slices.Contains(u, unit) {
		return "enabled", nil
	}
	return "", nil
}

func (enabledUnits) Active(context.Context, string) (bool, error) { return false, nil }

func TestAnUpdaterCountsOnlyIfItWouldUpdate(t *testing.T) {
	const on, off = "[updates]\nenabled = true\n", "[updates]\nenabled = false\n"
	for name, c := range map[string]struct {
		unit   string
		files  map[string]string
		counts bool
	}{
		"Zincati as it comes": {"zincati.service", map[string]string{"usr/lib/zincati/config.d/10-auto.toml": on}, true},
		"Zincati switched off": {"zincati.service", map[string]string{
			"usr/lib/zincati/config.d/10-auto.toml": on, "etc/zincati/config.d/90-off.toml": off, "etc/zincati/config.d/95-wary.toml": "[identity]\nrollout_wariness = 0.5\n",
		}, false},
		"Zincati switched on again":  {"zincati.service", map[string]string{"etc/zincati/config.d/90-off.toml": off, "run/zincati/config.d/90-off.toml": on}, true},
		"bootc's timer":              {"bootc-fetch-apply-updates.timer", nil, true},
		"rpm-ostree that only looks": {"rpm-ostreed-automatic.timer", map[string]string{"etc/rpm-ostreed.conf": "#AutomaticUpdatePolicy=stage\nAutomaticUpdatePolicy=check\n"}, false},
		"rpm-ostree that stages":     {"rpm-ostreed-automatic.timer", map[string]string{"etc/rpm-ostreed.conf": "[Daemon]\nAutomaticUpdatePolicy=stage\n"}, true},
	} {
		root := t.TempDir()
		for path, text := range c.files {
			if err := os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(root, path), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		got, err := (&Loader{root: root, units: enabledUnits{c.unit}}).Updaters(t.Context())
		if err != nil || (len(got) == 1) != c.counts {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
