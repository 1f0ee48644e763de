package change

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	unitfile "github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/plan"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// NoteUnits has a plan remember how the units stand that it could start or take down. With a reboot that is all of them,
// since any file may be some service's settings. The attempt's earlier plan, which is nil until the grant, knows what the
// drain has stopped.
func (m Machine) NoteUnits(ctx context.Context, p, earlier *Plan) (err error) {
	var names []string
	if p.Running, p.Reloaded, p.Idle = nil, nil, nil; p.Cost == pb.Cost_COST_REBOOT {
		if earlier != nil {
			p.Running = slices.Clone(earlier.Running)
		}
		if names, err = m.Systemd.Running(ctx); err != nil {
			return err
		}
	}
	for _, action := range p.Actions {
		if action.Unit == "" {
			continue
		}
		unit, err := m.Systemd.Unit(ctx, action.Unit)
		if err != nil {
			return about("unit "+action.Unit, err)
		}
		if unit.Idle && (earlier == nil || slices.Contains(earlier.Idle, action.Unit)) {
			p.Idle = append(p.Idle, action.Unit)
		}
		reloaded, endangered, err := m.reach(ctx, p, action, unit)
		if err != nil {
			return err
		}
		p.Reloaded, names = append(p.Reloaded, reloaded...), slices.Concat(names, reloaded, endangered)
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

// reach lists the running units that an action reloads, and those that it may restart or stop.
func (m Machine) reach(ctx context.Context, p *Plan, action plan.Action, unit host.Unit) (reloaded, endangered []string, err error) {
	var stopped []string
	var reloads unitsByName
	if action.Type == pb.ActionType_ACTION_TYPE_RESTART {
		stopped = slices.Concat([]string{action.Unit}, unit.Conflicts, m.newConflicts(ctx, p, action.Unit))
	} else {
		if reloads, err = m.spread(ctx, []string{action.Unit}, func(u host.Unit) []string { return u.Reloaders }); err != nil {
			return nil, nil, err
		}
		for _, u := range reloads {
			stopped = append(stopped, u.Bound...) // A reload can kill.
		}
		if p.rewrites(action.Unit) || p.disables(action.Unit) {
			stopped = append(stopped, action.Unit)
		}
	}
	stops, err := m.spread(ctx, stopped, followers)
	return reloads.running(), stops.running(), err
}

// newConflicts reads Conflicts= from a unit's new files, which systemd has not seen yet.
func (m Machine) newConflicts(ctx context.Context, p *Plan, unit string) (names []string) {
	for _, c := range p.filesOf(unit) {
		text, _ := m.settings(ctx, c.After.Digest) // What is not a file has none.
		options, _ := unitfile.DeserializeOptions(bytes.NewReader(text))
		for _, option := range options {
			if option.Section == "Unit" && option.Name == "Conflicts" {
				names = append(names, strings.Fields(option.Value)...)
			}
		}
	}
	return names
}

// meantToStop lists the units that a plan stops and does not start again, by what their new files say. They may well exit
// with an error.
func (m Machine) meantToStop(ctx context.Context, p *Plan) (unitsByName, error) {
	all := unitsByName{}
	for _, action := range p.Actions {
		if action.Unit == "" {
			continue
		}
		stops, err := m.stops(ctx, p, action.Unit)
		if err != nil {
			return nil, err
		} else if !stops && action.Type != pb.ActionType_ACTION_TYPE_RESTART {
			continue
		}
		first := []string{action.Unit}
		if !stops {
			unit, err := m.Systemd.Unit(ctx, action.Unit)
			if err != nil {
				return nil, about("unit "+action.Unit, err)
			}
			first = slices.DeleteFunc(slices.Clone(unit.Conflicts), func(name string) bool { return !slices.Contains(p.Running, name) })
		}
		stopped, err := m.spread(ctx, first, followers)
		if err != nil {
			return nil, err
		}
		if maps.Copy(all, stopped); !stops {
			delete(all, action.Unit)
		}
	}
	return all, nil
}

type unitsByName map[string]host.Unit

func (us unitsByName) has(name string) bool { _, ok := us[name]; return ok }

func (us unitsByName) running() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(us)), func(name string) bool { return !us[name].Running })
}

func followers(u host.Unit) []string { return u.Followers }

// spread returns some units, and all that a relation leads to from them.
func (m Machine) spread(ctx context.Context, from []string, next func(host.Unit) []string) (unitsByName, error) {
	found := unitsByName{}
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !found.has(name) {
			unit, err := m.Systemd.Unit(ctx, name)
			if err != nil {
				return nil, about("unit "+name, err)
			}
			found[name], queue = unit, append(queue, next(unit)...)
		}
	}
	return found, nil
}
