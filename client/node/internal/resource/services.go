package resource

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Services is what a plan means for the units that run.
type Services struct {
	// Actions follow the switch. After a reboot, only the restarts that the boot has not done are left of them.
	Actions []disruption.Action `json:"actions,omitempty"`
	// Enabled has the units that the plan enables, and those that it disables.
	Enabled map[string]bool `json:"enabled,omitempty"`
	// These are as in activate.Touched.
	Watched  []string `json:"watched,omitempty"`
	Removed  []string `json:"removed,omitempty"`
	Disabled []string `json:"disabled,omitempty"`
	Brought  []string `json:"brought,omitempty"`
	// Running stands in for the snapshot in a plan of the first release.
	Running []string `json:"running,omitempty"`

	// NeedsReboot means that services stay on replaced code, because they cannot be restarted.
	NeedsReboot bool `json:"needsReboot,omitempty"`

	// RestartsDaemon means that the plan changes the daemon's own service, which is then not among the actions.
	RestartsDaemon bool `json:"restartsDaemon,omitempty"`
	// DaemonEnabled means that it was enabled, and so must be afterwards.
	DaemonEnabled bool `json:"daemonEnabled,omitempty"`
}

// Touched returns the units that the plan has to do with.
func (s Services) Touched() activate.Touched {
	t := activate.Touched{Watched: s.Watched, Removed: s.Removed, Disabled: s.Disabled, Brought: s.Brought}
	for _, action := range s.Actions {
		if action.Type == pb.ActionType_ACTION_TYPE_RESTART && !action.IfInUse {
			t.Restarted = append(t.Restarted, action.Unit)
		} else if action.Unit != "" {
			t.Reloaded = append(t.Reloaded, action.Unit)
		}
	}
	return t
}

// Losing lists the units to stop while they still have their files.
func (s Services) Losing() []string { return slices.Concat(s.Removed, s.Disabled) }

// unitOf is disruption.UnitOf for every directory that systemd reads.
func unitOf(c PathChange) string {
	if _, rest, ok := strings.Cut(c.Name, "/systemd/system/"); ok && c.Before != c.After {
		return disruption.UnitOf(unitDir + "/" + rest)
	}
	return ""
}

// startOrder has the kinds of units that a package starts. A socket cannot be started once its service runs.
var startOrder = []string{".socket", ".service", ".timer", ".path"}

// planServices settles what follows the switch, once the cost is known.
func (p *planner) planServices(ctx context.Context) error {
	p.watchUnits(ctx)
	if p.Packages != nil {
		if err := p.planPackageServices(ctx); err != nil {
			return err
		}
	}
	if d := p.Daemon; d != nil {
		p.RestartsDaemon = slices.Contains(p.Watched, d.Unit) || p.names(d.Unit) ||
			slices.ContainsFunc(p.Paths, func(c PathChange) bool { return c.Path == d.Executable || path.Base(c.Path) == d.Unit })
		p.DaemonEnabled = len(p.Disk().enablingLinks().to(d.Unit)) > 0
		p.Actions = slices.DeleteFunc(p.Actions, func(a disruption.Action) bool { return a.Unit == d.Unit })
		for _, list := range []*[]string{&p.Removed, &p.Disabled} {
			*list = slices.DeleteFunc(*list, func(name string) bool { return name == d.Unit })
		}
	}
	var kept []disruption.Action
	for _, action := range p.Actions {
		keep, err := true, error(nil)
		if action.Command != nil {
			err = p.planProgram(&action)
		} else if action.Unit != "" {
			keep, err = p.hasUnit(action)
		}
		if err != nil {
			return err
		} else if keep {
			kept = append(kept, action)
		}
	}
	p.Actions = kept
	return nil
}

// watchUnits notes the units whose files or links change: which of them come, which go, and which are to start.
func (p *planner) watchUnits(ctx context.Context) {
	disk, links := p.Disk(), p.enablingLinks()
	watched := map[string]bool{}
	for _, c := range p.Paths {
		name, generated := unitOf(c), wellknown.QuadletUnit(c.Name)
		var before, after unitState
		switch {
		case generated != "" && c.Before != c.After:
			name, before, after = generated, presentIf(c.Before), presentIf(c.After)
			if text, _ := p.Text(ctx, c.Path); strings.Contains(text, "[Install]") && before == missing {
				p.start(name)
			}
		case path.Ext(name) == "":
			continue
		default:
			_, before = disk.findUnit(name)
			_, after = p.findUnit(name)
		}
		// A rule that reloads and restarts nothing lets the unit run on, as it says.
		rule := disruption.Judge([]disruption.Change{{Kind: disruption.Path, Name: c.Name, Rule: c.rule}}, p.Policy)
		acts := p.Cost == pb.Cost_COST_REBOOT || p.names(name) || slices.ContainsFunc(rule.Actions, func(a disruption.Action) bool { return a.Unit != "" })
		switch watched[name] = true; {
		case before == missing && after == present:
			p.Brought = append(p.Brought, name)
		case before != after && (after == missing || after == masked) && acts:
			p.Removed = append(p.Removed, name)
		case before == masked && after == present && links.startAtBoot(name):
			p.start(name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Enabled)) {
		if !p.Enabled[name] {
			if p.names(name) && !slices.Contains(p.Removed, name) {
				p.Disabled = append(p.Disabled, name)
			}
			continue
		}
		watched[name] = true
		if _, state := p.findUnit(name); state != masked && links.startAtBoot(name) {
			p.start(name)
		}
	}
	p.Watched = slices.Sorted(maps.Keys(watched))
}

func presentIf(e Entry) unitState {
	if e.Kind == host.Absent {
		return missing
	}
	return present
}

// start makes a rule's restart of a unit apply although the unit does not run yet.
func (p *planner) start(unit string) {
	for i, action := range p.Actions {
		if action.Unit == unit && action.Type == pb.ActionType_ACTION_TYPE_RESTART {
			p.Actions[i].IfInUse = false
		}
	}
}

// hasUnit says whether an action has a unit to act on. Its error is for a rule that names one which the machine lacks.
func (p *planner) hasUnit(action disruption.Action) (bool, error) {
	template, _ := host.SplitUnit(action.Unit)
	touched := slices.Concat(p.Watched, p.Brought, p.Disabled)
	inPolicy := func(rule *pb.DisruptionRule) bool {
		return slices.ContainsFunc(rule.GetActions(), func(a *pb.Action) bool { return a.GetUnit() == action.Unit })
	}
	switch _, state := p.findUnit(action.Unit); {
	case slices.Contains(touched, action.Unit), slices.Contains(touched, template):
	case action.IfInUse && state == alias: // The table has the unit's own name too.
		return false, nil
	case state != missing, p.AssumedUnit != "", p.installs(), p.Cost == pb.Cost_COST_REBOOT && !action.IfInUse:
	case action.IfInUse:
		return false, nil
	case p.asksFor(action):
		return false, fmt.Errorf("an on_change names %s, which is not on this machine; correct the name, or install it", action.Unit)
	case disruption.InDefaults(action.Unit): // They are written for OpenShift's machines.
		p.note(action.Unit + " is not on this machine, and is passed over")
		return false, nil
	case slices.ContainsFunc(slices.Concat(p.Policy.GetFiles(), p.Policy.GetUnits(), []*pb.DisruptionRule{p.Policy.GetSshKeys()}), inPolicy):
		return false, fmt.Errorf("the disruption policy names %s, which is not on this machine; correct the name, or install it", action.Unit)
	default: // Only the config that is left asks for it.
		return false, nil
	}
	return true, nil
}

// names says whether an action is on a unit.
func (s Services) names(unit string) bool {
	return slices.ContainsFunc(s.Actions, func(a disruption.Action) bool { return a.Unit == unit })
}

// Steps returns the actions, behind a reload of systemd if the plan changes what that reads.
func (p *Plan) Steps() []disruption.Action {
	reload := disruption.Action{Type: pb.ActionType_ACTION_TYPE_DAEMON_RELOAD}
	read := func(c PathChange) bool { return unitOf(c) != "" }
	if len(p.Units)+len(p.Enabled) == 0 && p.Packages == nil && !slices.ContainsFunc(p.Paths, read) {
		return p.Actions
	}
	return append([]disruption.Action{reload}, slices.DeleteFunc(slices.Clone(p.Actions), reload.Same)...)
}
