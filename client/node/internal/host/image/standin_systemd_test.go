package image

import (
	"context"
	"errors"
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
