// Package extras is what `variant: lockstep` adds to Ignition: packages, absent paths, exclusive SSH keys, values, and the rules by
// which a change of an entry is checked and takes effect. It reads them from users' files, and has their normal form.
package extras

import (
	"cmp"
	"slices"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
)

// Set is the normal form. Its json tags are the stored format, and the keys of spec.lockstep in a printed MachineConfig.
type Set struct {
	Packages []Package `json:"packages"`
	Absent   []string  `json:"absent"`
	Users    []User    `json:"users"`
	Rules    []Rule    `json:"rules"`

	Values     Values     `json:"values"`
	NodeValues NodeValues `json:"nodeValues"`
	// Marked is set only to be printed. The normal form has it in the references to the contents.
	Marked []Marked `json:"contents"`
}

// Package is a package of the machine's own package manager.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Absent  bool   `json:"absent"`
}

// User is a user for whom a config says whether its keys are the only ones.
type User struct {
	Name             string `json:"name"`
	SSHKeysExclusive bool   `json:"sshKeysExclusive"`
}

// Subject is what a rule is for: a path, a unit, or one drop-in of a unit.
type Subject struct {
	Path   string `json:"path"`
	Unit   string `json:"unit"`
	Dropin string `json:"dropin"`
}

// Rule is how a change of its subject is checked, and how it takes effect.
type Rule struct {
	Subject
	// Origin is empty if the rule has only a check.
	Origin  Origin   `json:"origin"`
	Actions []Action `json:"actions"`
	Check   Command  `json:"check"`
}

// Origin says who gave a rule's actions.
type Origin string

// The origins, from the weakest.
const (
	FromDefault Origin = "default"
	FromConfig  Origin = "config"
	FromEntry   Origin = "entry"
)

var origins = map[Origin]lockstepv1.RuleOrigin{
	FromDefault: lockstepv1.RuleOrigin_RULE_ORIGIN_DEFAULT,
	FromConfig:  lockstepv1.RuleOrigin_RULE_ORIGIN_CONFIG,
	FromEntry:   lockstepv1.RuleOrigin_RULE_ORIGIN_ENTRY,
}

// Beats reports whether actions of this origin win over those of another.
func (o Origin) Beats(other Origin) bool { return origins[o] > origins[other] }

// Action is one thing that follows a change.
type Action struct {
	Type    ActionType `json:"type"`
	Unit    string     `json:"unit"`
	Command Command    `json:"command"`
	IfInUse bool       `json:"ifInUse"`
}

// ActionType is the kind of an Action.
type ActionType string

// The kinds. Only a default has a daemon-reload.
const (
	Reload       ActionType = "reload"
	Restart      ActionType = "restart"
	Run          ActionType = "run"
	Drain        ActionType = "drain"
	Reboot       ActionType = "reboot"
	DaemonReload ActionType = "daemon-reload"
)

var actionTypes = map[ActionType]lockstepv1.ActionType{
	Reload:       lockstepv1.ActionType_ACTION_TYPE_RELOAD,
	Restart:      lockstepv1.ActionType_ACTION_TYPE_RESTART,
	Run:          lockstepv1.ActionType_ACTION_TYPE_RUN,
	Drain:        lockstepv1.ActionType_ACTION_TYPE_DRAIN,
	Reboot:       lockstepv1.ActionType_ACTION_TYPE_REBOOT,
	DaemonReload: lockstepv1.ActionType_ACTION_TYPE_DAEMON_RELOAD,
}

// Proto converts to the protocol. The result shares nothing with the rule.
func (r Rule) Proto() *lockstepv1.Rule {
	out := &lockstepv1.Rule{Origin: origins[r.Origin], Check: slices.Clone(r.Check)}
	for _, a := range r.Actions {
		out.Actions = append(out.Actions, &lockstepv1.Action{
			Type: actionTypes[a.Type], Unit: a.Unit, Command: slices.Clone(a.Command), IfInUse: a.IfInUse,
		})
	}
	return out
}

// actionsOf takes a kind of action that it does not know for a reboot, as a node does.
func actionsOf(rule *lockstepv1.Rule) []Action {
	var actions []Action
	for _, a := range rule.GetActions() {
		action := Action{Type: Reboot, Unit: a.GetUnit(), Command: a.GetCommand(), IfInUse: a.GetIfInUse()}
		for name, kind := range actionTypes {
			if kind == a.GetType() {
				action.Type = name
			}
		}
		actions = append(actions, action)
	}
	return actions
}

// Entries lists the packages and the absent paths.
func (s Set) Entries() []ignition.Entry {
	var entries []ignition.Entry
	for _, p := range s.Packages {
		entries = append(entries, ignition.Entry{Kind: ignition.Package, Name: p.Name})
	}
	for _, path := range s.Absent {
		entries = append(entries, ignition.Entry{Kind: ignition.Absent, Name: path})
	}
	return entries
}

// Sort orders the lists in place.
func (s Set) Sort() {
	slices.SortFunc(s.Packages, func(a, b Package) int { return cmp.Compare(a.Name, b.Name) })
	slices.Sort(s.Absent)
	slices.SortFunc(s.Users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Rules, func(a, b Rule) int {
		return cmp.Or(cmp.Compare(a.Unit, b.Unit), cmp.Compare(a.Dropin, b.Dropin), cmp.Compare(a.Path, b.Path))
	})
}
