package change

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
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

// unitOf is disruption.UnitOf for every directory that systemd reads.
func unitOf(c PathChange) string {
	if _, rest, ok := strings.Cut(c.Name, "/systemd/system/"); ok && c.Before != c.After {
		return disruption.UnitOf(disruption.UnitDir + "/" + rest)
	}
	return ""
}

// planServices settles what follows the switch, once the cost is known.
func (p *planner) planServices(ctx context.Context) error {
	if d := p.Daemon; d != nil {
		own := func(a disruption.Action) bool { return a.Unit == d.Unit }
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
		case disruption.InDefaults(action.Unit): // They are written for OpenShift's machines.
			p.Actions = slices.DeleteFunc(p.Actions, func(a disruption.Action) bool { return a == action })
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

// Activate runs the reloads and restarts of a plan that needs no reboot. It passes over those that are done, and adds those
// that work: one that keeps failing is no reason to repeat the others.
func (m Machine) Activate(ctx context.Context, p *Plan, done map[disruption.Action]bool) error {
	actions, daemonReload := p.Actions, disruption.Action{Type: pb.ActionType_ACTION_TYPE_DAEMON_RELOAD}
	if len(p.Units) > 0 || slices.ContainsFunc(p.Paths, func(c PathChange) bool { return unitOf(c) != "" }) {
		actions = append([]disruption.Action{daemonReload}, slices.DeleteFunc(slices.Clone(actions), func(a disruption.Action) bool { return a == daemonReload })...)
	}
	var tasks []func() error
	for i, action := range actions {
		tasks = append(tasks, func() error {
			if done[action] {
				return nil
			}
			if err := m.act(ctx, p, action); err != nil {
				return err
			}
			done[action] = true
			for _, later := range actions[i+1:] {
				delete(done, later) // If it has run, it did so without what this one brings.
			}
			return nil
		})
	}
	return p.run(ctx, append(tasks, func() error { return m.stopRemoved(ctx, p) }))
}

func (m Machine) act(ctx context.Context, p *Plan, action disruption.Action) error {
	if action.Type == pb.ActionType_ACTION_TYPE_DAEMON_RELOAD {
		return m.reread(ctx, p)
	}
	stops, err := m.stops(ctx, p, action.Unit)
	if err != nil {
		return err
	}
	if !stops && action.Type == pb.ActionType_ACTION_TYPE_RELOAD {
		return m.reload(ctx, p, action.Unit)
	}
	others, err := m.stoppedBy(ctx, p, action.Unit, stops)
	switch {
	case err != nil:
	case stops:
		err = m.Systemd.Stop(ctx, action.Unit)
	default:
		m.reviveSockets(ctx, p)
		m.reviveEarlier(ctx, p, action.Unit)
		err = m.Systemd.Restart(ctx, action.Unit)
	}
	for _, name := range others { // They are meant to stop, and may well exit with an error.
		if err == nil {
			err = m.Systemd.Settle(ctx, name)
		}
	}
	return err
}

func (m Machine) reload(ctx context.Context, p *Plan, unit string) error {
	if trouble, err := m.Systemd.Trouble(ctx, unit); err != nil {
		return about("unit "+unit, err)
	} else if trouble == host.Failed && !p.undo && !slices.Contains(p.Running, unit) {
		return m.Systemd.Start(ctx, unit) // It had failed before, and this may be the config that mends it.
	}
	return m.Systemd.Reload(ctx, unit)
}

// stops says whether a unit that a rule names is stopped instead: one that is gone must not run on from memory, and a
// reboot would leave one that is disabled stopped too. A rollback stops one that was stopped before.
func (m Machine) stops(ctx context.Context, p *Plan, unit string) (bool, error) {
	gone, err := m.gone(ctx, unit)
	if err != nil {
		return false, err
	}
	return gone && p.rewrites(unit) || !p.undo && p.disables(unit) || p.undo && slices.Contains(p.Idle, unit), nil
}

func (p *Plan) disables(unit string) bool {
	return slices.ContainsFunc(p.Units, func(c UnitChange) bool { return c.Name == unit && c.Before && !c.After && !c.Preset })
}
