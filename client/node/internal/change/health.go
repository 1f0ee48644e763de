package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// NoteRunning has a plan remember which of the units that it could take down are running. With a reboot that is all of them,
// since any file may be some service's settings, and also those of an earlier plan, which the drain may have stopped.
func (m Machine) NoteRunning(ctx context.Context, p *Plan, earlier []string) (err error) {
	var names []string
	if p.Running, p.Reached = nil, map[string][]string{}; p.Cost == pb.Cost_COST_REBOOT {
		p.Running = slices.Clone(earlier)
		if names, err = m.Systemd.Running(ctx); err != nil {
			return err
		}
	}
	for _, action := range p.Actions {
		if action.Unit != "" {
			mayStop := p.rewrites(action.Unit) || p.disables(action.Unit)
			affected, err := m.Systemd.Affected(ctx, action.Unit, action.Type == pb.ActionType_ACTION_TYPE_RELOAD && !mayStop)
			if err != nil {
				return about("unit "+action.Unit, err)
			}
			names, p.Reached[action.Unit] = append(names, affected...), append(p.Reached[action.Unit], affected...)
		}
	}
	for _, name := range names {
		if slices.Contains(p.Running, name) || m.Daemon != nil && name == m.Daemon.Unit {
			continue
		}
		if trouble, err := m.Systemd.Trouble(ctx, name); err != nil {
			return about("unit "+name, err)
		} else if !host.Broken(trouble) { // One that runs between two crashes is no fault of the update.
			p.Running = append(p.Running, name)
		}
	}
	return nil
}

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
	running, err := m.meantToRun(ctx, p)
	if err != nil {
		return err
	}
	var early error
	for i, name := range slices.Concat(names, running) {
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

// meantToRun lists the units that ran before, but for those that the plan stops, which may well exit with an error.
func (m Machine) meantToRun(ctx context.Context, p *Plan) ([]string, error) {
	running := slices.Clone(p.Running)
	for unit, reached := range p.Reached {
		if stops, err := m.stops(ctx, p, unit); err != nil {
			return nil, err
		} else if stops {
			running = slices.DeleteFunc(running, func(name string) bool { return slices.Contains(reached, name) })
		}
	}
	return running, nil
}

// CheckReloaded names a service that its reload has ended. To systemd, death by SIGHUP is a success.
func (m Machine) CheckReloaded(ctx context.Context, p *Plan) error {
	running, err := m.meantToRun(ctx, p)
	if err != nil {
		return err
	}
	for _, action := range p.Actions {
		if action.Type != pb.ActionType_ACTION_TYPE_RELOAD || !slices.Contains(running, action.Unit) {
			continue
		}
		if active, err := m.Systemd.Active(ctx, action.Unit); err != nil {
			return about("unit "+action.Unit, err)
		} else if !active {
			return fmt.Errorf("%s has stopped since its reload", action.Unit)
		}
	}
	return nil
}
