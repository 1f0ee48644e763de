package change

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// startable are the kinds of unit that a file can bring. Other files in systemd's directories are not units.
var startable = []string{".service", ".socket", ".target", ".timer", ".path", ".mount", ".automount", ".swap", ".slice"}

// noteBrought has a plan remember the units that it brings to the machine. A slice or a mount can be active with no file,
// and is then not the plan's.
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
		busy, err := m.busy(ctx, []string{name})
		if err != nil {
			return err
		} else if len(busy) == 0 {
			p.Brought = append(p.Brought, name)
		}
	}
	return nil
}

// StopBrought is for a rollback, and stops the units that the update brought.
func (m Machine) StopBrought(ctx context.Context, back *Plan) error {
	return m.stopUnneeded(ctx, back, back.Brought)
}

// stopRemoved stops the units that an update has removed or masked, if its rules reach them.
func (m Machine) stopRemoved(ctx context.Context, p *Plan) error {
	var names []string
	for _, name := range p.Running {
		if p.undo || !p.removes(name) || m.Daemon != nil && name == m.Daemon.Unit {
			continue
		}
		if gone, err := m.gone(ctx, name); err != nil {
			return err
		} else if gone {
			names = append(names, name)
		}
	}
	return m.stopUnneeded(ctx, p, names)
}

func (m Machine) gone(ctx context.Context, unit string) (bool, error) {
	state, err := m.Systemd.Enablement(ctx, unit)
	return err == nil && (state == host.Missing || state == host.Masked), about("unit "+unit, err)
}

// stopUnneeded stops some units, but none that would take a unit with it that is not among them. It is worth calling twice:
// before a daemon-reload, systemd still knows their ExecStop=, and after it, fewer units may depend on them.
func (m Machine) stopUnneeded(ctx context.Context, p *Plan, names []string) error {
	names, err := m.busy(ctx, names)
	if err != nil {
		return err
	}
	var tasks []func() error
	for _, name := range names {
		tasks = append(tasks, func() error {
			reached, err := m.spread(ctx, []string{name}, followers)
			if err != nil {
				return err
			}
			for other, u := range reached {
				if u.Busy && !slices.Contains(names, other) {
					return nil
				}
			}
			return m.Systemd.Stop(ctx, name)
		})
	}
	return p.run(ctx, tasks)
}

// busy returns those of some units that are not stopped. A template stands for its instances.
func (m Machine) busy(ctx context.Context, names []string) (busy []string, err error) {
	for _, name := range names {
		each := []string{name}
		if strings.HasSuffix(name, "@"+path.Ext(name)) {
			if each, err = m.Systemd.Instances(ctx, name); err != nil {
				return nil, about("unit "+name, err)
			}
		}
		for _, name := range each {
			if u, err := m.Systemd.Unit(ctx, name); err != nil {
				return nil, about("unit "+name, err)
			} else if u.Busy {
				busy = append(busy, name)
			}
		}
	}
	return busy, nil
}
