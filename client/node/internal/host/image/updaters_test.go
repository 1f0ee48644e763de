package image

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

type enabledUnits struct {
	Units
	names []string
}

func (u enabledUnits) FileState(_ context.Context, unit string) (string, error) {
	if slices.Contains(u.names, unit) {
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
		got, err := (&Loader{root: root, units: enabledUnits{names: []string{c.unit}}}).Updaters(t.Context())
		if err != nil || (len(got) == 1) != c.counts {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestZincatiRunsUntilAnOSIsStaged(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		ctx, next := h.t.Context(), host.System{OS: &host.Deployment{Image: secondOS}}
		h.edit(func(w *world) { w.Driver, w.Running = "Zincati", []string{"zincati.service"} })
		h.must(h.daemon().Stage(ctx, host.System{Arguments: withQuiet}))
		h.must(h.daemon().Discard(ctx))
		h.must(pullPlain(ctx, h.daemon(), next))
		h.same("running before the slot", h.world().Running, "zincati.service")

		h.must(h.daemon().Stage(ctx, next))
		h.same("running once staged", h.world().Running)
		h.must(h.daemon().Discard(ctx))
		h.same("running once the update is dropped", h.world().Running, "zincati.service")

		h.must(h.daemon().Stage(ctx, next))
		h.edit(func(w *world) { w.Masked = []string{"zincati.service"} })
		h.must(h.daemon().Discard(ctx))
		h.same("running once masked", h.world().Running)
	})
}
