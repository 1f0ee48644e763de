package change

import (
	"bytes"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	unitfile "github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// NoteUnits has a plan remember how the units stand that it could start or take down. With a reboot that is all of them,
// since any file may be some service's settings. The attempt's earlier plan, which is nil until the grant, knows what the
// drain has stopped.
func (m Machine) NoteUnits(ctx context.Context, p, earlier *Plan) (err error) {
	var names, ended []string
	if p.Running, p.Reloaded, p.Idle, p.Brought, p.Rivals = nil, nil, nil, nil, nil; p.Cost == pb.Cost_COST_REBOOT {
		if earlier != nil {
			p.Running = slices.Clone(earlier.Running)
		}
		if names, err = m.Systemd.Running(ctx); err != nil {
			return err
		}
	} else if err := m.noteBrought(ctx, p); err != nil {
		return err
	}
	for _, action := range p.Actions {
		if action.Unit == "" {
			continue
		}
		r, err := m.reach(ctx, p, action)
		if err != nil {
			return err
		}
		if r.idle && (earlier == nil || slices.Contains(earlier.Idle, action.Unit)) {
			p.Idle = append(p.Idle, action.Unit)
		}
		p.Reloaded, ended, names = append(p.Reloaded, r.reloaded...), append(ended, r.ended...), append(names, r.all...)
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
	p.Reloaded = slices.DeleteFunc(p.Reloaded, func(name string) bool { return slices.Contains(ended, name) || !slices.Contains(p.Running, name) })
	return nil
}

// reach is what an action does to the running units.
type reach struct {
	// all are those that it may reload, restart, stop or make fail. Of these, ended may be meant to stop with another.
	all, reloaded, ended []string
	// idle means that it restarts a unit that is stopped, or has given way to another, and spreads to none that runs.
	idle bool
}

func (m Machine) reach(ctx context.Context, p *Plan, action disruption.Action) (r reach, err error) {
	all := unitsByName{}
	follow := func(next func(string, host.Unit) []string, from ...string) (found unitsByName) {
		if err == nil {
			found, err = m.spread(ctx, from, next)
			maps.Copy(all, found)
		}
		return found
	}
	if p.disables(action.Unit) || p.removes(action.Unit) {
		r.ended = slices.DeleteFunc(follow(followers, action.Unit).running(), func(name string) bool { return name == action.Unit })
	}
	if action.Type == pb.ActionType_ACTION_TYPE_RESTART {
		restarted := follow(followers, action.Unit)
		unit := restarted[action.Unit]
		rivals := follow(followers, slices.Concat(unit.Conflicts, m.newSetting(ctx, p, action.Unit, "Unit", "Conflicts"))...)
		r.ended, r.idle = append(r.ended, rivals.running()...), !restarted.anyUp() && (unit.Idle || (unit.Busy || unit.Failed) && rivals.anyUp())
	} else {
		reloaded := follow(func(_ string, u host.Unit) []string { return u.Reloaders }, action.Unit)
		r.reloaded = reloaded.running()
		for _, u := range reloaded {
			follow(followers, u.Bound...) // A reload can kill.
		}
	}
	for _, u := range maps.Clone(all) { // A socket or a path fails when its service uses up the start limit.
		follow(alone, u.Triggers...)
	}
	r.all = all.running()
	return r, err
}

// removes says whether the plan takes a unit's file away, or masks it with a link or an empty file.
func (p *Plan) removes(unit string) bool {
	return slices.ContainsFunc(p.filesOf(unit), func(c PathChange) bool {
		return path.Ext(c.Name) == path.Ext(unit) && (c.After.Digest == "" || c.After.Digest == emptyDigest)
	})
}

// newSetting reads a list of units from a unit's new files, which systemd has not seen yet.
func (m Machine) newSetting(ctx context.Context, p *Plan, unit, section, setting string) (names []string) {
	prefix, instance, _ := strings.Cut(strings.TrimSuffix(unit, path.Ext(unit)), "@")
	specifiers := strings.NewReplacer("%i", instance, "%p", prefix)
	for _, c := range p.filesOf(unit) {
		text, _ := m.settings(ctx, c.After.Digest) // What is not a file has none.
		options, _ := unitfile.DeserializeOptions(bytes.NewReader(text))
		for _, option := range options {
			if option.Section == section && option.Name == setting {
				names = append(names, strings.Fields(specifiers.Replace(option.Value))...)
			}
		}
	}
	return names
}

// stoppedBy lists the other units that run, or ran before the plan, and that by their files as they are now go with a
// unit if it stops, or are pushed out if it restarts.
func (m Machine) stoppedBy(ctx context.Context, p *Plan, unit string, stops bool) ([]string, error) {
	first := []string{unit}
	if !stops {
		u, err := m.Systemd.Unit(ctx, unit)
		if err != nil {
			return nil, about("unit "+unit, err)
		}
		first = u.Conflicts
	}
	var names []string
	_, err := m.spread(ctx, first, func(name string, u host.Unit) []string {
		switch {
		case name == unit:
			if !stops {
				return nil
			}
		case u.Up || slices.Contains(p.Running, name):
			names = append(names, name)
		default:
			return nil
		}
		return u.Followers
	})
	return names, err
}

type unitsByName map[string]host.Unit

func (us unitsByName) running() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(us)), func(name string) bool { return !us[name].Up || us[name].Passing })
}

func (us unitsByName) anyUp() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(us)), func(u host.Unit) bool { return u.Up })
}

func followers(_ string, u host.Unit) []string { return u.Followers }
func alone(string, host.Unit) []string         { return nil }

// spread returns some units, and all that a relation leads to from them.
func (m Machine) spread(ctx context.Context, from []string, next func(string, host.Unit) []string) (unitsByName, error) {
	found := unitsByName{}
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if _, seen := found[name]; !seen {
			unit, err := m.Systemd.Unit(ctx, name)
			if err != nil {
				return nil, about("unit "+name, err)
			}
			found[name], queue = unit, append(queue, next(name, unit)...)
		}
	}
	return found, nil
}
