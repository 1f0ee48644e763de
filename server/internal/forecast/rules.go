package forecast

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// pathRule returns the rule that a change of a path follows: the target's, or for a removal that of the config that is left.
func pathRule(a, b desired.Path) *pb.Rule {
	if b.Shape == "" {
		return a.Rule
	}
	return b.Rule
}

func unitRule(a, b *pb.Unit) *pb.Rule {
	if b == nil {
		return a.GetRule()
	}
	return b.GetRule()
}

// compareRules tells how entries' rules change, which by itself costs nothing. It comes after all else that differs.
func (c *comparison) compareRules() {
	for name, b := range c.to.Paths {
		if a := c.from.Paths[name]; b.From.Kind != "unit" {
			c.compareRule(b.From, a.Shape != "", a.Rule, b.Rule)
		}
	}
	for name, b := range c.to.Units {
		a := c.from.Units[name]
		c.compareRule(desired.Key{Kind: "unit", Name: name}, a != nil, a.GetRule(), b.GetRule())
	}
}

func (c *comparison) compareRule(of desired.Key, existed bool, a, b *pb.Rule) {
	told := &pb.Difference{}
	if existed { // The actions of a new entry are told with its cost.
		detail(told, "on_change", c.spellActions(a), c.spellActions(b))
	}
	detail(told, "check", c.spellCommand(a.GetCheck()), c.spellCommand(b.GetCheck()))
	hiddenDiffers := len(told.GetDetails()) == 0 && existed && !slices.EqualFunc(commands(a), commands(b), slices.Equal)
	if hiddenDiffers && !c.Blinded {
		detail(told, "check or run", "", "with other arguments")
	}
	if len(told.GetDetails()) == 0 && !hiddenDiffers || !existed && c.index[of] == nil {
		return
	}
	onlyRule := c.index[of] == nil
	d := c.difference(of, true, true)
	d.Details = append(d.Details, told.GetDetails()...)
	if onlyRule {
		d.Rule, d.Uncertain = "only its rule changes", c.Blinded && hiddenDiffers
	}
}

func commands(rule *pb.Rule) [][]string {
	all := [][]string{rule.GetCheck()}
	for _, action := range rule.GetActions() {
		all = append(all, action.GetCommand())
	}
	return all
}

var originNotes = map[pb.RuleOrigin]string{
	pb.RuleOrigin_RULE_ORIGIN_DEFAULT: " (by default)",
	pb.RuleOrigin_RULE_ORIGIN_CONFIG:  " (its config's)",
}

func (f *forecaster) spellActions(rule *pb.Rule) string {
	if rule.GetOrigin() == pb.RuleOrigin_RULE_ORIGIN_UNSPECIFIED {
		return ""
	}
	words := []string{disruption.Spell(nil)}
	for i, action := range rule.GetActions() {
		word := disruption.Spell([]*pb.Action{action})
		if action.GetType() == pb.ActionType_ACTION_TYPE_RUN {
			word = "run " + f.spellCommand(action.GetCommand())
		}
		words = append(words[:i], word)
	}
	return strings.Join(words, ", ") + originNotes[rule.GetOrigin()]
}

// spellCommand gives a command's arguments only to those who ask for secrets, since no pattern tells which of them is one.
func (f *forecaster) spellCommand(command []string) string {
	if f.Contents != pb.Disclosure_DISCLOSURE_ALL {
		command = program(command)
	}
	words := slices.Clone(command)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"") {
			words[i] = strconv.Quote(word)
		}
	}
	return f.mask(strings.Join(words, " "))
}

// program is a command without its arguments.
func program(command []string) []string { return command[:min(len(command), 1)] }
