package host

import (
	"slices"
	"strings"
	"unicode"
)

// Arguments is a change to the kernel's command line.
type Arguments struct {
	// From and To are whole command lines.
	From []string `json:"from"`
	To   []string `json:"to"`
	// Added and Displaced say how To differs from what the machine would have without Lockstep.
	Added     []string `json:"added,omitempty"`
	Displaced []string `json:"displaced,omitempty"`
}

// Onto makes the change to a boot entry, which may differ from the command line that ran. To repeat it changes nothing.
func (a Arguments) Onto(entry []string) []string {
	common := 0
	for common < min(len(a.From), len(a.To)) && a.From[common] == a.To[common] {
		common++
	}
	var next []string
	for _, argument := range entry {
		changes := slices.Contains(a.From[common:], argument) || slices.Contains(a.To[common:], argument)
		if !changes || count(next, argument) < count(a.To[:common], argument) {
			next = append(next, argument)
		}
	}
	for _, argument := range a.To[common:] {
		// What ran only because it was given for one boot must not become lasting.
		if slices.Contains(entry, argument) || count(a.To, argument) > count(a.From, argument) || slices.Contains(a.Added, argument) {
			next = append(next, argument)
		}
	}
	return next
}

// MadeIn says whether a command line has the change. What the change does not touch is the machine's own affair, and so
// is the place of one of its own arguments that comes back.
func (a Arguments) MadeIn(line []string) bool {
	touched := func(argument string) bool { return count(a.From, argument) != count(a.To, argument) }
	all := slices.Concat(a.From, a.To)
	if slices.ContainsFunc(all, func(argument string) bool { return touched(argument) && count(line, argument) != count(a.To, argument) }) {
		return false
	}
	unordered := func(argument string) bool { return !touched(argument) || !slices.Contains(a.Added, argument) }
	if !slices.ContainsFunc(all, touched) { // Only the order changes.
		unordered = func(argument string) bool {
			return !slices.Contains(a.To, argument) || !slices.Contains(line, argument)
		}
	}
	return slices.Equal(slices.DeleteFunc(slices.Clone(line), unordered), slices.DeleteFunc(slices.Clone(a.To), unordered))
}

// ArgumentKey returns an argument without its value.
func ArgumentKey(argument string) string {
	key, _, _ := strings.Cut(argument, "=")
	return key
}

func count(arguments []string, argument string) (n int) {
	for _, other := range arguments {
		if other == argument {
			n++
		}
	}
	return n
}

// SplitArguments splits a command line as the kernel does, on white space outside double quotes.
func SplitArguments(line string) []string {
	var arguments []string
	start, quoted := 0, false
	for i, r := range line + " " {
		if quoted = quoted != (r == '"'); unicode.IsSpace(r) && (!quoted || i == len(line)) {
			if i > start {
				arguments = append(arguments, line[start:i])
			}
			start = i + len(string(r))
		}
	}
	return arguments
}

// Requote spells an argument in one way, since boot loaders move its quotes: only a value with a space has any.
func Requote(argument string) string {
	argument = strings.ReplaceAll(argument, `"`, "")
	switch key, value, _ := strings.Cut(argument, "="); {
	case strings.Contains(key, " "):
		return `"` + argument + `"`
	case strings.Contains(value, " "):
		return key + `="` + value + `"`
	}
	return argument
}

// trialMark comes before the arguments that make a trial boot end in a reboot, and not hang.
const trialMark = "lockstep.trial"

// FallbackMark is on the command line of the kernel that Fallback holds.
const FallbackMark = "lockstep.fallback"

// The first is for the kernel and Debian's initramfs, and the others are for dracut's.
var trialArguments = []string{"panic=10", "rd.shell=0", "rd.emergency=reboot"}

// ForTrial adds to a command line what makes a failed boot reboot. If the line will outlast the trial, it adds only
// what does no harm later.
func ForTrial(line []string, lasting bool) []string {
	extra := trialArguments
	if lasting {
		extra = extra[:1]
	}
	end := len(line)
	if i := slices.Index(line, "--"); i >= 0 {
		end = i // What follows is for init.
	}
	for _, argument := range slices.Backward(line[:end]) {
		if seconds, ok := strings.CutPrefix(argument, "panic="); ok {
			if seconds != "0" {
				extra = extra[1:]
			}
			break
		}
	}
	return slices.Concat(line[:end], []string{trialMark}, extra, line[end:])
}

// OnTrial says whether a command line came from ForTrial.
func OnTrial(line []string) bool { return slices.Contains(line, trialMark) }

// Lasting returns a command line without what the boot loader, ostree or a trial added to it.
func Lasting(line []string) []string {
	var lasting, extra []string
	for _, argument := range line {
		switch at := slices.Index(extra, argument); {
		case argument == trialMark:
			extra = trialArguments
		case at >= 0:
			extra = extra[at+1:]
		case slices.Contains([]string{"BOOT_IMAGE", "initrd", "ostree", "ignition.firstboot", FallbackMark}, ArgumentKey(argument)):
		default:
			lasting, extra = append(lasting, Requote(argument)), nil
		}
	}
	return lasting
}
