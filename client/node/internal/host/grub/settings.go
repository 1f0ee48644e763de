package grub

import (
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// On Fedora's way /etc/default/grub has no drop-ins, and so is edited in place.

const (
	addedRemark = " # Added by lockstep-node."
	addedLine   = `GRUB_CMDLINE_LINUX=""` + addedRemark + "\n"
)

var assignmentLine = regexp.MustCompile(`(?m)^[ \t]*(?:export[ \t]+)?(GRUB_CMDLINE_LINUX(?:_DEFAULT)?)=("(?:[^"\\]|\\(?s:.))*"|'[^']*'|[^\s"';]*)`)

// assignment is one that adds to the command line.
type assignment struct {
	// from and to are the place of its value, with the quotes.
	from, to int
	quote    string
	// earlier is the value up to the variable's own name, if it builds on an earlier assignment, and own is the rest.
	earlier string
	own     commandLine
}

// assignments returns those that count, in the order that their arguments have on the command line.
func assignments(settings string) []assignment {
	byName := map[string][]assignment{}
	for _, at := range assignmentLine.FindAllStringSubmatchIndex(settings, -1) {
		name, value := settings[at[2]:at[3]], settings[at[4]:at[5]]
		a := assignment{from: at[4], to: at[5], quote: `"`}
		if strings.HasPrefix(value, "'") {
			a.quote = "'"
		}
		if strings.HasPrefix(value, a.quote) {
			value = value[1 : len(value)-1]
		}
		if a.quote == `"` {
			a.earlier = regexp.MustCompile(`^(?s:.*)\$(` + name + `\b|\{` + name + `(:-)?\})`).FindString(value)
			value = strings.NewReplacer(`\"`, `"`, "\\\n", "").Replace(value[len(a.earlier):])
		}
		if a.own = words(value); a.earlier == "" {
			byName[name] = nil
		}
		byName[name] = append(byName[name], a)
	}
	return slices.Concat(byName["GRUB_CMDLINE_LINUX"], byName["GRUB_CMDLINE_LINUX_DEFAULT"])
}

// spell returns the value with other arguments.
func (a assignment) spell(arguments string) string {
	if a.quote == `"` {
		arguments = strings.ReplaceAll(arguments, `"`, `\"`)
	}
	return a.quote + strings.TrimSpace(a.earlier+" "+arguments) + a.quote
}

// changedSettings makes a change to the command line that the variables give together. An argument that stays remains in its
// variable as far as the order allows, and a new one goes in the last variable that has any.
func changedSettings(settings string, change host.Arguments) string {
	text := settings
	if len(assignments(text)) == 0 {
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += addedLine
	}
	all := assignments(text)
	var whole commandLine
	last := 0
	for i, a := range all {
		if whole = append(whole, a.own...); len(a.own) > 0 {
			last = i
		}
	}
	if change.MadeIn(whole.arguments()) {
		return settings
	}
	rest := change.Onto(whole.arguments())
	values := map[int]string{}
	for i, a := range all[:last+1] {
		share := len(rest)
		if i < last {
			share = reach(rest, a.own.arguments())
		}
		if !slices.Equal(rest[:share], a.own.arguments()) {
			values[a.from] = a.spell(whole.write(rest[:share]))
		}
		rest = rest[share:]
	}
	slices.SortFunc(all, func(a, b assignment) int { return b.from - a.from })
	for _, a := range all {
		if value, changed := values[a.from]; changed {
			text = text[:a.from] + value + text[a.to:]
		}
	}
	return strings.Replace(text, addedLine, "", 1)
}

// reach returns the length of the shortest start of a line that has all that is left of some arguments.
func reach(line, some []string) (length int) {
	for _, argument := range some {
		length += slices.Index(line[length:], argument) + 1
	}
	return length
}
