package image

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// standInUnits is systemd on a stand-in host.
type standInUnits struct{ standInHost }

func (u standInUnits) FileState(_ context.Context, unit string) (string, error) {
	if slices.Contains(u.world().Masked, unit) {
		return "masked", nil
	}
	return "", nil
}

func (u standInUnits) Active(_ context.Context, unit string) (bool, error) {
	return slices.Contains(u.world().Running, unit), nil
}

func (u standInUnits) Stop(_ context.Context, unit string) error {
	if u.world().Deployments[0].Staged {
		u.t.Errorf("%s ran beside a staged deployment", unit)
	}
	u.edit(func(w *world) { w.Running = notAmong(w.Running, []string{unit}) })
	return nil
}

func (u standInUnits) QueueStart(_ context.Context, units ...string) error {
	if len(among(units, u.world().Masked)) > 0 {
		return errors.New("the unit is masked")
	}
	u.edit(func(w *world) { w.Running = append(w.Running, units...) })
	return nil
}

// MainPID is rpm-ostreed's. It sees the host's files, unless bindPolicy has given it a root of its own.
func (u standInUnits) MainPID(context.Context, string) (uint32, error) {
	w := u.world()
	if w.exists("proc/7/root") {
		return 7, nil
	}
	return 7, errors.Join(os.MkdirAll(w.path("proc/7"), 0o755), os.Symlink(u.root, w.path("proc/7/root")))
}

// bindPolicy does what Fedora CoreOS's coreos-containers-policy.conf does to rpm-ostreed.
func (h standInHost) bindPolicy(text string) {
	h.must(os.RemoveAll(filepath.Join(h.root, "proc/7")))
	h.must(h.world().write("proc/7/root/etc/containers/policy.json", text))
}
