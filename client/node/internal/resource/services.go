package resource

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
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

	// RestartsDaemon means that the plan changes the daemon's own service, which is then not among the actions.
	RestartsDaemon bool `json:"restartsDaemon,omitempty"`
	// DaemonEnabled means that it was enabled, and so must be afterwards.
	DaemonEnabled bool `json:"daemonEnabled,omitempty"`
}

// Touched returns the units that the plan has to do with.
func (s Services) Touched() activate.Touched {
	t := activate.Touched{Watched: s.Watched, Removed: s.Removed, Disabled: s.Disabled, Brought: s.Brought}
	for _, action := range s.Actions {
		if action.Type == pb.ActionType_ACTION_TYPE_RESTART {
			t.Restarted = append(t.Restarted, action.Unit)
		} else if action.Unit != "" {
			t.Reloaded = append(t.Reloaded, action.Unit)
		}
	}
	return t
}

// unitOf is disruption.UnitOf for every directory that systemd reads.
func unitOf(c PathChange) string {
	if _, rest, ok := strings.Cut(c.Name, "/systemd/system/"); ok && c.Before != c.After {
		return disruption.UnitOf(unitDir + "/" + rest)
	}
	return ""
}

// planServices settles what follows the switch, once the cost is known.
func (p *planner) planServices() error {
	disk := p.Disk()
	rewritten := map[string]bool{}
	for _, c := range p.Paths {
		name := unitOf(c)
		if path.Ext(name) == "" {
			continue
		}
		_, before := disk.findUnit(name)
		_, after := p.findUnit(name)
		// A rule that reloads and restarts nothing lets the unit run on, as it says.
		rule := disruption.Judge([]disruption.Change{{Kind: disruption.Path, Name: c.Name}}, p.Policy)
		acts := p.Cost == pb.Cost_COST_REBOOT || p.names(name) || slices.ContainsFunc(rule.Actions, func(a disruption.Action) bool { return a.Unit != "" })
		switch rewritten[name] = true; {
		case before == missing && after == present:
			p.Brought = append(p.Brought, name)
		case before != after && (after == missing || after == masked) && acts:
			p.Removed = append(p.Removed, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Enabled)) {
		if p.Enabled[name] {
			rewritten[name] = true
		} else if p.names(name) && !slices.Contains(p.Removed, name) {
			p.Disabled = append(p.Disabled, name)
		}
	}
	p.Watched = slices.Sorted(maps.Keys(rewritten))

	if d := p.Daemon; d != nil {
		p.RestartsDaemon = rewritten[d.Unit] || p.names(d.Unit) ||
			slices.ContainsFunc(p.Paths, func(c PathChange) bool { return c.Path == d.Executable || path.Base(c.Path) == d.Unit })
		p.DaemonEnabled = len(disk.enablingLinks().to(d.Unit)) > 0
		p.Actions = slices.DeleteFunc(p.Actions, func(a disruption.Action) bool { return a.Unit == d.Unit })
		for _, list := range []*[]string{&p.Removed, &p.Disabled} {
			*list = slices.DeleteFunc(*list, func(name string) bool { return name == d.Unit })
		}
	}
	for _, action := range slices.Clone(p.Actions) {
		template, _ := host.SplitUnit(action.Unit)
		switch _, state := p.findUnit(action.Unit); {
		case action.Unit == "", state != missing, rewritten[action.Unit], rewritten[template], p.AssumedUnit != "", p.Cost == pb.Cost_COST_REBOOT:
		case disruption.InDefaults(action.Unit): // They are written for OpenShift's machines.
			p.Actions = slices.DeleteFunc(p.Actions, action.Same)
			p.note(action.Unit + " is not on this machine, and is passed over")
		default:
			return fmt.Errorf("the disruption policy names %s, which is not on this machine; correct the name, or install it", action.Unit)
		}
	}
	return nil
}

// names says whether an action is on a unit.
func (s Services) names(unit string) bool {
	return slices.ContainsFunc(s.Actions, func(a disruption.Action) bool { return a.Unit == unit })
}

// Steps returns the actions, behind a reload of systemd if the plan changes what that reads.
func (p *Plan) Steps() []disruption.Action {
	reload := disruption.Action{Type: pb.ActionType_ACTION_TYPE_DAEMON_RELOAD}
	if len(p.Units)+len(p.Enabled) == 0 && !slices.ContainsFunc(p.Paths, func(c PathChange) bool { return unitOf(c) != "" }) {
		return p.Actions
	}
	return append([]disruption.Action{reload}, slices.DeleteFunc(slices.Clone(p.Actions), reload.Same)...)
}
