package extras

import (
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/disruption"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

const (
	// MaxActions is how many one on_change may have.
	MaxActions = 10
	none       = "none"

	actionForms = "{reload: UNIT}, {restart: UNIT}, {run: [PROGRAM, ARG…]} and drain"
)

// Keys are the keys with which an entry gives its own rule.
type Keys struct {
	OnChange OnChange `json:"onChange"`
	Check    Command  `json:"check"`
}

// OnChange is the value of an on_change key.
type OnChange struct {
	Given bool
	// Actions is empty for `none`.
	Actions []Action
}

// isList reports whether the value was a list, and not `none` or `reboot`.
func (o OnChange) isList() bool { return len(o.Actions) > 0 && o.Actions[0].Type != Reboot }

// ReadValue implements manifest.SelfReader.
func (o *OnChange) ReadValue(v manifest.Value) {
	o.Given = true
	switch word := v.Text(); {
	case word == none:
	case word == string(Reboot):
		o.Actions = []Action{{Type: Reboot}}
	case v.IsMapping():
		v.Errorf(`the actions are a list, even if there is only one; put "- " before each, or write one such as [{reload: nginx}]`)
	case v.IsList():
		o.readList(v)
	case word == string(Drain):
		v.Errorf("drain is an action, and the actions are a list; write [drain]")
	case withUnit(word) != "":
		v.Errorf("the actions are a list of mappings; write [%s]", withUnit(word))
	case manifest.IsSlip(word, none), manifest.IsSlip(word, string(Reboot)):
		v.Errorf("%s is not a rule; %s", manifest.Quote(word), manifest.Suggest(word, []string{none, string(Reboot)}))
	default:
		v.Errorf("this is not a rule; write none, reboot, or a list of %s", actionForms)
	}
}

func (o *OnChange) readList(v manifest.Value) {
	for i, item := range v.Items() {
		if i == MaxActions {
			item.Errorf("a rule has at most %d actions; put the rest in a script, and run that", MaxActions)
			break
		}
		o.Actions = append(o.Actions, readAction(item))
	}
	if len(o.Actions) == 0 {
		v.Errorf("the list has no actions; to do nothing, write none")
	}
}

var mappedActions = []string{string(Reload), string(Restart), string(Run)}

func readAction(v manifest.Value) Action {
	switch word := v.Text(); {
	case word == string(Drain):
		return Action{Type: Drain}
	case word == none, word == string(Reboot):
		v.Errorf("%s is a whole rule, and cannot stand in a list; write on_change: %[1]s", word)
	case withUnit(word) != "":
		v.Errorf("this action is a mapping; write %s", withUnit(word))
	case manifest.IsSlip(word, string(Drain)):
		v.Errorf(`%s is not an action; did you mean "drain"?`, manifest.Quote(word))
	case v.IsMapping():
		return readMappedAction(v)
	default:
		v.Errorf("this is not an action; the actions are %s", actionForms)
	}
	return Action{}
}

func readMappedAction(v manifest.Value) Action {
	var action Action
	count := 0
	for key, value := range v.Fields() {
		count++
		switch kind := ActionType(key); {
		case kind == Drain:
			value.Errorf("drain takes no value; write the word alone as an item of the list")
		case kind == Reboot:
			value.Errorf("reboot is a whole rule, and cannot stand in a list; write on_change: reboot")
		case !slices.Contains(mappedActions, key):
			value.Errorf("unknown action; %s", manifest.Suggest(key, mappedActions))
		case action.Type != "":
			value.Errorf("an item has one action, so that their order is clear; make this one an item of its own")
		case kind == Run:
			action.Type = Run
			action.Command.ReadValue(value)
		case value.IsList():
			value.Errorf("an action names one unit; write an item {%s: UNIT} for each", kind)
		default:
			action = Action{Type: kind, Unit: disruption.Unit(value)}
		}
	}
	if count == 0 {
		v.Errorf("the action is empty; the actions are %s", actionForms)
	}
	return action
}

// withUnit returns the mapping that text such as "reload nginx" was meant to be, or "".
func withUnit(text string) string {
	verb, unit, _ := strings.Cut(strings.Replace(text, ":", " ", 1), " ")
	if verb != string(Reload) && verb != string(Restart) {
		return ""
	}
	if unit = strings.TrimSpace(unit); !manifest.IsName(unit) {
		unit = "UNIT"
	}
	return "{" + verb + ": " + unit + "}"
}
