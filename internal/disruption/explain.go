package disruption

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var origins = map[pb.RuleOrigin]string{
	pb.RuleOrigin_RULE_ORIGIN_DEFAULT: "by default",
	pb.RuleOrigin_RULE_ORIGIN_CONFIG:  "its config's on_change",
	pb.RuleOrigin_RULE_ORIGIN_ENTRY:   "its on_change",
}

// Explain names the rule that prices a change and what it asks for, or says that there is none.
func Explain(change Change, policy *pb.DisruptionPolicy) string {
	rule, defaults := ruleFor(change, policy), DefaultPolicy()
	switch from := origin(change, policy); {
	case change.Kind == Account:
		return "an account needs no action"
	case change.Kind == Package || change.Kind == Upgrade:
		return packageReasons[packageCost(change)]
	case change.Kind == Other:
		return "no rule can cover it"
	case from != pb.RuleOrigin_RULE_ORIGIN_UNSPECIFIED:
		return origins[from] + ": " + Spell(rule.GetActions())
	case rule == nil:
		return "no rule covers it"
	}
	name, match := "the rule for ", rule.GetMatch()
	if slices.ContainsFunc(append(defaults.GetFiles(), defaults.GetSshKeys()), func(d *pb.DisruptionRule) bool { return proto.Equal(d, rule) }) {
		name = "the default rule for "
	}
	if change.Kind == Login {
		match = "SSH keys and passwords"
	}
	return name + match + ": " + Spell(rule.GetActions())
}

// LooksInside says whether a change's price depends on its contents.
func LooksInside(change Change, policy *pb.DisruptionPolicy) bool {
	return slices.ContainsFunc(ruleFor(change, policy).GetActions(), func(action *pb.Action) bool {
		return action.GetType() == pb.ActionType_ACTION_TYPE_DRAIN_UNLESS_REGISTRIES_ADDED
	})
}

// Spell puts actions into words: "drain, restart crio.service".
func Spell(actions []*pb.Action) string {
	if len(actions) == 0 {
		return "no action"
	}
	words := make([]string, len(actions))
	for i, action := range actions {
		switch action.GetType() {
		case pb.ActionType_ACTION_TYPE_DAEMON_RELOAD:
			words[i] = "daemon-reload"
		case pb.ActionType_ACTION_TYPE_RELOAD:
			words[i] = "reload " + action.GetUnit()
		case pb.ActionType_ACTION_TYPE_RESTART:
			words[i] = "restart " + action.GetUnit()
		case pb.ActionType_ACTION_TYPE_RUN: // The arguments are left out, since they may hold a secret.
			words[i] = strings.Join(append([]string{"run"}, action.GetCommand()[:min(len(action.GetCommand()), 1)]...), " ")
		case pb.ActionType_ACTION_TYPE_DRAIN:
			words[i] = "drain"
		case pb.ActionType_ACTION_TYPE_DRAIN_UNLESS_REGISTRIES_ADDED:
			words[i] = "drain unless registries are only added"
		default:
			words[i] = "reboot"
		}
	}
	return strings.Join(words, ", ")
}
