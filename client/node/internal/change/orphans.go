package change

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// startable are the kinds of unit that a file can bring. Other files in systemd's directories are not units.
var startable = []string{".service", ".socket", ".target", ".timer", ".path", ".mount", ".automount", ".swap", ".slice"}

// noteBrought has a plan remember the units that it brings to the machine. One that runs already is not the plan's: a slice
// or a mount needs no file, and a service may run under a name that becomes its alias.
func (m Machine) noteBrought(ctx context.Context, p *Plan) error {
	for _, c := range p.Paths {
		name := unitOf(c)
		if name != path.Base(c.Name) || !slices.Contains(startable, path.Ext(name)) || c.Before.Kind != host.Absent {
			continue
		}
		// A name that systemd will not take is no reason to refuse the file.
		if state, err := m.Systemd.Enablement(ctx, name); err != nil || state != host.Missing {
			continue
		}
		units, err := m.unitsOf(ctx, append(m.newSetting(ctx, p, name, "Install", "Alias"), name))
		if err != nil {
			return err
		} else if slices.ContainsFunc(slices.Collect(maps.Values(units)), func(u host.Unit) bool { return u.Busy }) {
			continue
		}
		conflicts := m.newSetting(ctx, p, name, "Unit", "Conflicts")
		for _, u := range units { // Either side may name the other.
			conflicts = append(conflicts, u.Conflicts...)
		}
		rivals, err := m.spread(ctx, conflicts, followers)
		if err != nil {
			return err
		}
		p.Brought, p.Rivals = append(p.Brought, name), append(p.Rivals, rivals.running()...)
	}
	return nil
}

// StopBrought stops the units that an update brought, before the rollback takes their files away. Units may go with them
// that the rollback would restart or stop anyway.
func (m Machine) StopBrought(ctx context.Context, back *Plan) error {
	restarted := slices.DeleteFunc(slices.Clone(back.Running), func(name string) bool { return slices.Contains(back.Reloaded, name) })
	return m.stopUnneeded(ctx, back.Brought, append(restarted, back.Idle...))
}

// reread has systemd read the units' files again, and stops the services and sockets that an update has removed or masked, if
// its rules reach them. It tries that first, since afterwards systemd knows neither their ExecStop= nor their addresses.
func (m Machine) reread(ctx context.Context, p *Plan) error {
	removed, err := m.removed(ctx, p)
	if err != nil {
		return err
	}
	removed = slices.DeleteFunc(removed, func(name string) bool { return path.Ext(name) != ".service" && path.Ext(name) != ".socket" })
	_ = m.stopUnneeded(ctx, removed, nil) // What refuses now does not once its file is forgotten.
	if err := m.Systemd.DaemonReload(ctx); err != nil {
		return err
	}
	var left []string
	for _, name := range m.inOrder(ctx, removed, removed) {
		switch gone, err := m.gone(ctx, name); {
		case err != nil:
			return err
		case !gone: // A generator has taken it over.
			if err := m.revive(ctx, name); err != nil {
				return err
			}
		case !slices.ContainsFunc(p.Actions, func(a disruption.Action) bool { return a.Unit == name }): // Or else it has its turn.
			left = append(left, name)
		}
	}
	return m.stopUnneeded(ctx, left, nil)
}

// stopRemoved stops the rest of them, after the restarts. Until then a mount may be in use.
func (m Machine) stopRemoved(ctx context.Context, p *Plan) error {
	removed, err := m.removed(ctx, p)
	if err != nil {
		return err
	}
	return m.stopUnneeded(ctx, removed, nil)
}

// removed lists the units that an update's rules reach, and that it has removed or masked.
func (m Machine) removed(ctx context.Context, p *Plan) (names []string, err error) {
	for _, name := range p.Running {
		if p.undo || !p.removes(name) {
			continue
		}
		if gone, err := m.gone(ctx, name); err != nil {
			return nil, err
		} else if gone {
			names = append(names, name)
		}
	}
	return names, nil
}

func (m Machine) gone(ctx context.Context, unit string) (bool, error) {
	state, err := m.Systemd.Enablement(ctx, unit)
	return err == nil && (state == host.Missing || state == host.Masked), about("unit "+unit, err)
}

// stopUnneeded stops some units, but none that would take another with it that is not spare. They stop side by side, so that
// a slow one does not use up the others' time.
func (m Machine) stopUnneeded(ctx context.Context, names, spare []string) error {
	units, err := m.unitsOf(ctx, names)
	if err != nil {
		return err
	}
	maps.DeleteFunc(units, func(_ string, u host.Unit) bool { return u.Alias || !u.Busy && !u.Failed })
	var unneeded, along []string
	for _, name := range slices.Sorted(maps.Keys(units)) {
		needing, err := m.spread(ctx, []string{name}, followers)
		if err != nil {
			return err
		}
		reached := slices.Collect(maps.Keys(needing))
		maps.DeleteFunc(needing, func(other string, u host.Unit) bool {
			_, going := units[other]
			return going || !u.Busy || slices.Contains(spare, other)
		})
		if len(needing) == 0 {
			unneeded, along = append(unneeded, name), append(along, reached...)
		}
	}
	errs := make([]error, len(unneeded))
	var stops sync.WaitGroup
	for i, name := range unneeded {
		stops.Go(func() { errs[i] = m.Systemd.Stop(ctx, name) })
	}
	stops.Wait()
	for _, name := range along { // A stop waits only for those that are ordered after it.
		if slices.Contains(spare, name) {
			errs = append(errs, m.Systemd.Settle(ctx, name))
		}
	}
	return cmp.Or(errs...)
}

// unitsOf returns some units. A template stands for its instances.
func (m Machine) unitsOf(ctx context.Context, names []string) (unitsByName, error) {
	var all []string
	for _, name := range names {
		if !strings.HasSuffix(name, "@"+path.Ext(name)) {
			all = append(all, name)
			continue
		}
		instances, err := m.Systemd.Instances(ctx, name)
		if err != nil {
			return nil, about("unit "+name, err)
		}
		all = append(all, instances...)
	}
	return m.spread(ctx, all, alone)
}
