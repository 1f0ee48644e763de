// Package disruption says what a set of changes costs by their own rules and a disruption policy. It does no I/O.
package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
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
	// Account is the rest of a user or a group. It costs a write.
	Account
	// Package is a package that is installed or removed, and Upgrade one that gets another version. Their names set the cost.
	Package
	Upgrade
	// Other is anything that only a reboot brings about, such as kernel arguments and the OS.
	Other
)

// Change is one difference between a machine and its target.
type Change struct {
	Kind Kind
	// Name is the path, the unit's or the package's name, or else a few words.
	Name string
	// Rule is the entry's in the target, or for an entry that is removed, in the config that is left. It may be nil.
	Rule *pb.Rule
	// Contents returns a file's bytes before and after. It may be nil, and is called only if a rule looks inside.
	Contents func() (before, after []byte, err error)
}

// Action is a reload, a restart or a program that follows the switch.
type Action struct {
	Type    pb.ActionType `json:"type"`
	Unit    string        `json:"unit,omitempty"`
	Command []string      `json:"command,omitempty"`
	// IfInUse is as in the protocol.
	IfInUse bool `json:"ifInUse,omitempty"`
}

// Same says whether two actions do the same thing.
func (a Action) Same(other Action) bool {
	return a.Type == other.Type && a.Unit == other.Unit && slices.Equal(a.Command, other.Command)
}

// Proto converts to the protocol.
func (a Action) Proto() *pb.Action {
	return &pb.Action{Type: a.Type, Unit: a.Unit, Command: a.Command, IfInUse: a.IfInUse}
}

// Then adds an action to a list. A repeated one moves to the end, so that it still follows whatever its own rule puts before it.
func Then(actions []Action, next Action) []Action {
	if i := slices.IndexFunc(actions, next.Same); i >= 0 {
		next.IfInUse = next.IfInUse && actions[i].IfInUse
		actions = slices.Delete(actions, i, i+1)
	}
	return append(actions, next)
}

// Verdict is what a set of changes costs.
type Verdict struct {
	Cost pb.Cost
	// Actions are in order, each once. With a reboot there are none.
	Actions []Action
	// AfterBoot are the actions that a reboot stands in for. A node still runs their programs, and restarts those of their
	// units that the boot does not start.
	AfterBoot []Action
	// Why names the changes that set the cost.
	Why string
}

var costs = map[pb.ActionType]pb.Cost{
	pb.ActionType_ACTION_TYPE_DAEMON_RELOAD: pb.Cost_COST_RELOAD,
	pb.ActionType_ACTION_TYPE_RELOAD:        pb.Cost_COST_RELOAD,
	pb.ActionType_ACTION_TYPE_RESTART:       pb.Cost_COST_RESTART,
	pb.ActionType_ACTION_TYPE_RUN:           pb.Cost_COST_RESTART,
	pb.ActionType_ACTION_TYPE_DRAIN:         pb.Cost_COST_DRAIN,
}

// Judge prices changes. One that no rule covers drains and reboots.
func Judge(changes []Change, policy *pb.DisruptionPolicy) Verdict {
	if len(changes) == 0 {
		return Verdict{Cost: pb.Cost_COST_UNCHANGED, Why: "nothing differs"}
	}
	var v Verdict
	var causes []string
	for _, change := range slices.SortedStableFunc(slices.Values(changes), systemFirst) {
		cost, actions := price(change, ruleFor(change, policy))
		if cost > v.Cost {
			v.Cost, causes = cost, nil
		}
		if cost == v.Cost {
			causes = append(causes, change.label())
		}
		for _, action := range actions {
			v.Actions = Then(v.Actions, action)
		}
	}
	if v.Cost == pb.Cost_COST_REBOOT {
		v.Actions, v.AfterBoot = nil, v.Actions
	}
	v.Why = fmt.Sprintf("%s for %s", CostName(v.Cost), text.Some(causes, 3, ", "))
	return v
}

// systemFirst puts the settings that services depend on, such as modules and trusted certificates, before all else.
func systemFirst(a, b Change) int {
	turn := func(c Change) int {
		if c.Kind != Path || c.Rule == nil {
			return int(wellknown.WithServices)
		}
		known, _ := wellknown.Lookup(c.Name)
		return int(known.Turn)
	}
	return cmp.Compare(turn(a), turn(b))
}

func (c Change) label() string {
	if c.Kind == Package || c.Kind == Upgrade {
		return PackageLabel(c.Name)
	}
	return c.Name
}

func price(change Change, rule *pb.DisruptionRule) (pb.Cost, []Action) {
	switch {
	case change.Kind == Account:
		return pb.Cost_COST_WRITE, nil
	case change.Kind == Package || change.Kind == Upgrade:
		return packageCost(change), nil
	case rule == nil:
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
			actions = append(actions, Action{action.GetType(), action.GetUnit(), action.GetCommand(), action.GetIfInUse()})
		}
		total = max(total, cost)
	}
	return total, actions
}

// origin says whose rule prices a change. It is unset if that is the policy's, or there is none.
func origin(change Change, policy *pb.DisruptionPolicy) pb.RuleOrigin {
	if own := change.Rule.GetOrigin(); own > pb.RuleOrigin_RULE_ORIGIN_DEFAULT || policyRule(change, policy) == nil {
		return own
	}
	return pb.RuleOrigin_RULE_ORIGIN_UNSPECIFIED
}

func ruleFor(change Change, policy *pb.DisruptionPolicy) *pb.DisruptionRule {
	if origin(change, policy) != pb.RuleOrigin_RULE_ORIGIN_UNSPECIFIED {
		return &pb.DisruptionRule{Actions: change.Rule.GetActions()}
	}
	return policyRule(change, policy)
}

func policyRule(change Change, policy *pb.DisruptionPolicy) *pb.DisruptionRule {
	unit := change.Name
	switch change.Kind {
	case Login:
		return policy.GetSshKeys()
	case Account, Package, Upgrade, Other:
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
