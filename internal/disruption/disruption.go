// Package disruption says what a set of changes costs under a disruption policy. It does no I/O.
package disruption

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// UnitDir is where units from configs go.
const UnitDir = "/etc/systemd/system"

// Kind is what a change is to.
type Kind int

// The kinds.
const (
	// Path is a file, directory or link, whichever section of a config names it.
	Path Kind = iota
	// Enablement is a unit being enabled or disabled.
	Enablement
	// Login is an account's SSH keys or password hash.
	Login
	// Other is anything for which there can be no rule: the rest of an account, kernel arguments, the OS.
	Other
)

// Change is one difference between a machine and its target.
type Change struct {
	Kind Kind
	// Name is the path, the unit's name, or else a few words.
	Name string
	// Contents returns a file's bytes before and after. It may be nil, and is called only if a rule looks inside.
	Contents func() (before, after []byte, err error)
}

// Action is a reload or restart that follows the switch.
type Action struct {
	Type pb.ActionType `json:"type"`
	Unit string        `json:"unit,omitempty"`
}

// Verdict is what a set of changes costs.
type Verdict struct {
	Cost pb.Cost
	// Actions are in order, each once. With a reboot there are none.
	Actions []Action
	// AfterBoot are the actions that a reboot stands in for. A node still restarts those of their units that the boot does
	// not start.
	AfterBoot []Action
	// Why names the changes that set the cost.
	Why string
}

var costs = map[pb.ActionType]pb.Cost{
	pb.ActionType_ACTION_TYPE_DAEMON_RELOAD: pb.Cost_COST_RELOAD,
	pb.ActionType_ACTION_TYPE_RELOAD:        pb.Cost_COST_RELOAD,
	pb.ActionType_ACTION_TYPE_RESTART:       pb.Cost_COST_RESTART,
	pb.ActionType_ACTION_TYPE_DRAIN:         pb.Cost_COST_DRAIN,
}

// Judge prices changes. One that no rule covers drains and reboots.
func Judge(changes []Change, policy *pb.DisruptionPolicy) Verdict {
	if len(changes) == 0 {
		return Verdict{Cost: pb.Cost_COST_UNCHANGED, Why: "nothing differs"}
	}
	var v Verdict
	var causes []string
	for _, change := range changes {
		cost, actions := price(change, ruleFor(change, policy))
		if cost > v.Cost {
			v.Cost, causes = cost, nil
		}
		if cost == v.Cost {
			causes = append(causes, change.Name)
		}
		// A repeated action moves to the end, so that it still follows whatever its own rule puts before it.
		for _, action := range actions {
			v.Actions = append(slices.DeleteFunc(v.Actions, func(a Action) bool { return a == action }), action)
		}
	}
	if v.Cost == pb.Cost_COST_REBOOT {
		v.Actions, v.AfterBoot = nil, v.Actions
	}
	v.Why = fmt.Sprintf("%s for %s", CostName(v.Cost), text.Some(causes, 3, ", "))
	return v
}

func price(change Change, rule *pb.DisruptionRule) (pb.Cost, []Action) {
	if rule == nil {
		return pb.Cost_COST_REBOOT, nil
	}
	total := pb.Cost_COST_WRITE
	var actions []Action
	for _, action := range rule.GetActions() {
		cost, known := costs[action.GetType()]
		switch {
		case action.GetType() == pb.ActionType_ACTION_TYPE_DRAIN_UNLESS_REGISTRIES_ADDED:
			if !onlyAddsRegistries(change) {
				cost = pb.Cost_COST_DRAIN
			}
		case !known:
			cost = pb.Cost_COST_REBOOT
		case cost < pb.Cost_COST_DRAIN:
			actions = append(actions, Action{Type: action.GetType(), Unit: action.GetUnit()})
		}
		total = max(total, cost)
	}
	return total, actions
}

func ruleFor(change Change, policy *pb.DisruptionPolicy) *pb.DisruptionRule {
	unit := change.Name
	switch change.Kind {
	case Login:
		return policy.GetSshKeys()
	case Other:
		return nil
	case Path:
		var best *pb.DisruptionRule
		for _, rule := range policy.GetFiles() {
			covers := change.Name == rule.GetMatch() || strings.HasPrefix(change.Name, strings.TrimSuffix(rule.GetMatch(), "/")+"/")
			if covers && len(rule.GetMatch()) > len(best.GetMatch()) {
				best = rule
			}
		}
		if unit = UnitOf(change.Name); best != nil || unit == "" {
			return best
		}
	}
	for _, rule := range policy.GetUnits() {
		if rule.GetMatch() == unit {
			return rule
		}
	}
	return nil
}

// UnitOf returns the unit whose file or drop-in a path is, or "".
func UnitOf(path string) string {
	rest, ok := strings.CutPrefix(path, UnitDir+"/")
	name, dropin, nested := strings.Cut(rest, "/")
	if !ok || nested && (!strings.HasSuffix(name, ".d") || strings.Contains(dropin, "/")) {
		return ""
	}
	return strings.TrimSuffix(name, ".d")
}

// CostName spells a cost as people read it: "reboot". No cost is "".
func CostName(cost pb.Cost) string {
	if cost == pb.Cost_COST_UNSPECIFIED {
		return ""
	}
	return strings.ToLower(strings.TrimPrefix(cost.String(), "COST_"))
}
