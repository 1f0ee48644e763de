package extras

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

const maxCommandBytes = 4096

// Command is a program and its arguments, which no shell sees.
type Command []string

var shellOperators = []string{"|", "||", "&&", ">", ">>", "<", "2>&1"}

// ReadValue implements manifest.SelfReader.
func (c *Command) ReadValue(v manifest.Value) {
	if !v.IsList() || v.IsEmpty() {
		v.Errorf("a command is a list of a program and its arguments, as no shell runs it; write %s", listForm(v.Text()))
		return
	}
	words := manifest.Decode[[]string](v)
	for i, word := range words {
		switch at := v.Index(i); {
		case !at.IsSet(), at.IsList(), at.IsMapping():
			at.Errorf("YAML does not read this argument as text; put it in quotes")
		case strings.ContainsRune(word, 0):
			at.Errorf("no program can be given a NUL character; remove it")
		case i == 0:
			checkProgram(words, at)
		case slices.Contains(shellOperators, word):
			at.Warnf(`no shell runs the command, so the program gets %q as an argument; for a shell, write [sh, -c, "…"]`, word)
		case word == "%s":
			at.Warnf(`the program gets "%%s" as it is; write the file's own path, since the file is in place when the command runs`)
		}
	}
	if *c = words; c.size() > maxCommandBytes {
		v.Errorf("the command is longer than the limit of %d bytes; put it in a script, and name that", maxCommandBytes)
	}
}

func (c Command) size() int {
	size := len(c)
	for _, word := range c {
		size += len(word)
	}
	return size
}

func checkProgram(words []string, at manifest.Value) {
	switch program := words[0]; {
	case strings.ContainsFunc(program, unicode.IsSpace):
		at.Errorf("the program's name has a space, and no shell splits it; write %s", listForm(strings.Join(words, " ")))
	case program == "", program[0] == '-', strings.Contains(program, "="), strings.ContainsFunc(program, unicode.IsControl):
		at.Errorf("this is not a program; start the list with its name or its absolute path, or with env to set variables")
	case strings.Contains(program, "/") && !path.IsAbs(program):
		at.Errorf("the program's path is not absolute; write it in full, or write only its name")
	default:
		manifest.CheckLiteral(at, program)
	}
}

var (
	// harmlessWord is a flag with no value, a path, or a short name. Any other argument may be a secret.
	harmlessWord = regexp.MustCompile(`^(-[A-Za-z]|--[a-z-]+|/[\w./-]+|[a-z][a-z._-]{0,23})$`)
	secretFlag   = regexp.MustCompile(`^-([apu]|.*(pass|token|secret|key|auth|user).*)$`)
)

// listForm spells a line for a shell as the list that was meant.
func listForm(line string) string {
	words := strings.Fields(line)
	switch {
	case len(words) == 0:
		return "one such as [nginx, -t]"
	case strings.ContainsAny(line, "|&;<>$`*\"'\n") || strings.Contains(words[0], "="):
		return `[sh, -c, "…"] with your line in the quotes`
	}
	shown := slices.Clone(words[:min(len(words), 12)])
	for i, word := range shown {
		if !harmlessWord.MatchString(word) || i > 0 && secretFlag.MatchString(words[i-1]) {
			shown[i] = "…"
		}
	}
	return "[" + strings.Join(shown, ", ") + "]"
}
