package grub

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// word is one of a line of GRUB's script: as it is written, and what it means. Variables are left as they are.
type word struct{ raw, text string }

func words(line string) []word {
	var all []word
	var now word
	var quote rune
	escaped := false
	for _, r := range line + "\n" {
		switch {
		case r == '\n', !escaped && quote == 0 && (r == ' ' || r == '\t'):
			if now.raw != "" {
				all, now = append(all, now), word{}
			}
			continue
		case escaped:
			now.text, escaped = now.text+string(r), false
		case r == '\\' && quote != '\'':
			escaped = true
		case r == quote:
			quote = 0
		case quote == 0 && (r == '\'' || r == '"'):
			quote = r
		default:
			now.text += string(r)
		}
		now.raw += string(r)
	}
	return all
}

// special are the characters that mean something to GRUB's script or to a shell.
const special = "$`\\';&|<>{}#"

// quoted writes an argument so that GRUB hands it to the kernel as it is.
func quoted(argument string) string {
	if strings.ContainsAny(argument, special) {
		return "'" + strings.ReplaceAll(argument, `"`, "") + "'"
	}
	return argument
}

// SpellPlain is host.Loader's Spell where the command line is kept in boot loader entries, which have no way to quote.
func SpellPlain(argument string) (string, error) { return spell(argument, special) }

func spell(argument, refused string) (string, error) {
	if i := strings.IndexAny(argument, refused); i >= 0 {
		key, _, _ := strings.Cut(argument, "=")
		return "", fmt.Errorf("the kernel argument %s has a %c, which this machine's boot loader would not pass on as it is; write it without", key, argument[i])
	}
	if len(host.Lasting([]string{argument})) == 0 {
		return "", fmt.Errorf("the kernel argument %s is for the boot loader to set; drop it from the config", argument)
	}
	return host.Requote(argument), nil
}

// commandLine is the arguments of a boot entry.
type commandLine []word

func (c commandLine) arguments() []string {
	arguments := make([]string, len(c))
	for i, w := range c {
		arguments[i] = host.Requote(w.text)
	}
	return arguments
}

// write spells arguments, those that the line has as the line does.
func (c commandLine) write(arguments []string) string {
	own, written := c.arguments(), make([]string, len(arguments))
	for i, argument := range arguments {
		if written[i] = quoted(argument); slices.Contains(own, argument) {
			written[i] = c[slices.Index(own, argument)].raw
		}
	}
	return strings.Join(written, " ")
}

// entry is the lines of a menu entry, between its braces.
type entry []string

func loadsKernel(line []word) bool {
	return len(line) >= 2 && slices.Contains([]string{"linux", "linux16", "linuxefi"}, line[0].text)
}

// commandLine is nil if the entry does not load Linux.
func (e entry) commandLine() commandLine {
	for _, line := range slices.Backward(e) {
		if w := words(line); loadsKernel(w) {
			return w[2:]
		}
	}
	return nil
}

func (e entry) calls(function string) bool {
	return slices.ContainsFunc(e, func(line string) bool { return strings.TrimSpace(line) == function })
}

// trial returns the entry with a change to its arguments, for one boot.
func (e entry) trial(change host.Arguments) string {
	var script strings.Builder
	// Ubuntu's recordfail would otherwise have the boot after a failed trial wait at the menu.
	if e.calls("recordfail") {
		script.WriteString("  set boot_once=true\n")
	}
	// With GRUB_FORCE_PARTUUID, Ubuntu first boots with no initrd, and after the panic that this may always end in, with one. Its
	// way to repeat a one-time entry leaves the initrd out again. So the trial takes the initrd at once, and notes nothing.
	if slices.ContainsFunc(e, func(line string) bool { return strings.Contains(line, "${initrdfail}") }) {
		script.WriteString("  set initrdfail=1\n")
	}
	for _, line := range e {
		switch w := words(line); {
		case len(w) == 0, w[0].text == "savedefault", w[0].text == "initrdfail":
			continue
		case loadsKernel(w):
			own := commandLine(w[2:])
			line = w[0].raw + " " + w[1].raw + " " + own.write(host.ForTrial(change.Onto(own.arguments()), false))
		}
		script.WriteString("  " + strings.TrimSpace(line) + "\n")
	}
	return script.String()
}
