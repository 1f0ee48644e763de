package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/plan"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// rewrites says whether the plan changes a unit's file, its template's, or a drop-in of either.
func (p *Plan) rewrites(unit string) bool { return len(p.filesOf(unit)) > 0 }

func (p *Plan) filesOf(unit string) (files []PathChange) {
	template := unit
	if prefix, _, instance := strings.Cut(unit, "@"); instance {
		template = prefix + "@" + path.Ext(unit)
	}
	for _, c := range p.Paths {
		if of := unitOf(c); of == unit || of == template {
			files = append(files, c)
		}
	}
	return files
}

// unitOf is plan.UnitOf for every directory that systemd reads.
func unitOf(c PathChange) string {
	if _, rest, ok := strings.Cut(c.Name, "/systemd/system/"); ok && c.Before != c.After {
		return plan.UnitOf(plan.UnitDir + "/" + rest)
	}
	return ""
}

// planServices settles what follows the switch, once the cost is known.
func (p *planner) planServices(ctx context.Context) error {
	if d := p.Daemon; d != nil {
		own := func(a plan.Action) bool { return a.Unit == d.Unit }
		p.RestartsDaemon = p.rewrites(d.Unit) || slices.ContainsFunc(p.Actions, own) ||
			slices.ContainsFunc(p.Units, func(c UnitChange) bool { return c.Name == d.Unit }) ||
			slices.ContainsFunc(p.Paths, func(c PathChange) bool { return c.Path == d.Executable })
		p.Actions = slices.DeleteFunc(p.Actions, own)
		state, err := p.Systemd.Enablement(ctx, d.Unit)
		if err != nil {
			return about("unit "+d.Unit, err)
		}
		p.DaemonEnabled = state == host.Enabled
	}
	for _, action := range slices.Clone(p.Actions) {
		if action.Unit == "" || p.rewrites(action.Unit) {
			continue
		}
		switch state, err := p.Systemd.Enablement(ctx, action.Unit); {
		case err != nil:
			return about("unit "+action.Unit, err)
		case state != host.Missing:
		case plan.InDefaults(action.Unit): // They are written for OpenShift's machines.
			p.Actions = slices.DeleteFunc(p.Actions, func(a plan.Action) bool { return a == action })
			p.note(action.Unit + " is not on this machine, and is passed over")
		default:
			return fmt.Errorf("the disruption policy names %s, which is not on this machine; correct the name, or install it", action.Unit)
		}
	}
	// A reboot starts every unit anew, so those that are rewritten are judged too, unless they have failed already.
	for _, c := range p.Paths {
		if name := unitOf(c); path.Ext(name) == ".service" && p.Cost == pb.Cost_COST_REBOOT && !slices.Contains(p.Watched, name) {
			if trouble, err := p.Systemd.Trouble(ctx, name); err != nil {
				return about("unit "+name, err)
			} else if trouble == "" || trouble == host.JustStarted {
				p.Watched = append(p.Watched, name)
			}
		}
	}
	return nil
}

// NoteRunning has a plan that reboots remember what runs, since any of its files may be some service's settings.
func (m Machine) NoteRunning(ctx context.Context, p *Plan) error {
	if p.Cost != pb.Cost_COST_REBOOT {
		return nil
	}
	names, err := m.Systemd.Running(ctx)
	if err != nil {
		return err
	}
	p.Running = nil
	for _, name := range names {
		if trouble, err := m.Systemd.Trouble(ctx, name); err != nil {
			return about("unit "+name, err)
		} else if !host.Broken(trouble) { // One that runs between two crashes is no fault of the update.
			p.Running = append(p.Running, name)
		}
	}
	return nil
}

// Activate runs the reloads and restarts of a plan that needs no reboot.
func (m Machine) Activate(ctx context.Context, p *Plan) error {
	actions, daemonReload := p.Actions, plan.Action{Type: pb.ActionType_ACTION_TYPE_DAEMON_RELOAD}
	if len(p.Units) > 0 || slices.ContainsFunc(p.Paths, func(c PathChange) bool { return unitOf(c) != "" }) {
		actions = append([]plan.Action{daemonReload}, slices.DeleteFunc(slices.Clone(actions), func(a plan.Action) bool { return a == daemonReload })...)
	}
	var tasks []func() error
	for _, action := range actions {
		tasks = append(tasks, func() error { return m.act(ctx, p, action) })
	}
	return p.run(ctx, tasks)
}

func (m Machine) act(ctx context.Context, p *Plan, action plan.Action) error {
	if action.Type == pb.ActionType_ACTION_TYPE_DAEMON_RELOAD {
		return m.Systemd.DaemonReload(ctx)
	}
	switch state, err := m.Systemd.Enablement(ctx, action.Unit); {
	case err != nil:
		return about("unit "+action.Unit, err)
	case (state == host.Missing || state == host.Masked) && p.rewrites(action.Unit):
		return m.Systemd.Stop(ctx, action.Unit) // It is gone, and must not run on from memory.
	case !p.undo && slices.ContainsFunc(p.Units, func(c UnitChange) bool { return c.Name == action.Unit && c.Before && !c.After && !c.Preset }):
		return m.Systemd.Stop(ctx, action.Unit) // It is disabled, so a reboot would have left it stopped too.
	case action.Type == pb.ActionType_ACTION_TYPE_RELOAD:
		return m.Systemd.Reload(ctx, action.Unit)
	}
	return m.Systemd.Restart(ctx, action.Unit)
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

// CheckServices names the service in the worst order, of those that a plan touches and those that ran before its reboot.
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
