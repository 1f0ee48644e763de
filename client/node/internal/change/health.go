package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// Services lists the units that the plan enables, reloads, restarts or rewrites.
func (p *Plan) Services() []string {
	names := slices.Clone(p.Watched)
	for _, c := range p.Units {
		if c.After && (!c.Before || c.Relink) || c.Preset {
			names = append(names, c.Name)
		}
	}
	for _, action := range p.Actions {
		if action.Unit != "" {
			names = append(names, action.Unit)
		}
	}
	return names
}

// ErrJustStarted is what every sound update meets: nothing is wrong, but it is too early to tell.
var ErrJustStarted = errors.New(host.JustStarted)

// CheckServices names the service in the worst order, of those that a plan touches and those that ran before it.
func (m Machine) CheckServices(ctx context.Context, p *Plan) error {
	names := p.Services()
	if p.RestartsDaemon && m.Daemon != nil {
		if state, err := m.Systemd.Enablement(ctx, m.Daemon.Unit); err != nil || state == host.Masked || state == host.Missing || p.DaemonEnabled && state != host.Enabled {
			return about(m.Daemon.Unit+" would not start at the next boot", cmp.Or(err, errors.New("it is disabled, masked or gone, or has no [Install] section")))
		}
		names = append(names, m.Daemon.Unit)
	}
	var early error
	for i, name := range slices.Concat(names, p.Running) {
		trouble, err := m.Systemd.Trouble(ctx, name)
		if err != nil {
			return about("unit "+name, err)
		}
		if i >= len(names) {
			name += " ran before the update, and"
		}
		switch {
		case host.Broken(trouble):
			return fmt.Errorf("%s %s", name, trouble)
		case trouble == host.Starting:
			early = fmt.Errorf("%s %s", name, trouble)
		case trouble != "" && early == nil:
			early = fmt.Errorf("%s %w", name, ErrJustStarted)
		}
	}
	return early
}

// CheckReloaded names a service that its reload has ended. To systemd, death by SIGHUP is a success.
func (m Machine) CheckReloaded(ctx context.Context, p *Plan) error {
	for _, name := range p.Reloaded {
		if stops, err := m.stops(ctx, p, name); err != nil {
			return err
		} else if stops {
			continue
		}
		if active, err := m.Systemd.Active(ctx, name); err != nil {
			return about("unit "+name, err)
		} else if !active {
			return fmt.Errorf("%s has stopped since its reload", name)
		}
	}
	return nil
}
