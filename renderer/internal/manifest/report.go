// Package manifest turns users' YAML and JSON into values that know their file, line and field, and collects what is
// wrong with them. It knows no kind of object, and never puts the text of a value into a message.
package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// maxListed bounds the errors, the warnings and the notices, each apart, so that a report fits in one API response.
const maxListed = 1000

// Position is a place in a user's file. Parts that are not known are zero.
type Position struct {
	File  string
	Line  int
	Field string
}

// Report collects diagnostics. The zero value is ready to use.
type Report struct {
	list     []*lockstepv1.Diagnostic
	refused  map[Position]bool
	errors   int
	warnings int
	notices  int
	// passed has the limits that are on record, and repeats counts the errors that only told of one again.
	passed  map[InputLimit]bool
	repeats int
}

// InputLimit is the error for a limit on a whole input. All that follows is past it too, so a report lists it once.
type InputLimit string

func (l InputLimit) Error() string { return string(l) }

// Errorf records a mistake that refuses the input. It is not listed if an argument is an InputLimit that is on record.
func (r *Report) Errorf(at Position, format string, args ...any) {
	if r.refused == nil {
		r.refused, r.passed = map[Position]bool{}, map[InputLimit]bool{}
	}
	for _, arg := range args {
		if limit, ok := arg.(InputLimit); ok {
			if r.passed[limit] {
				r.refused[at] = true
				r.repeats++
				return
			}
			r.passed[limit] = true
		}
	}
	r.errors++
	if r.errors > maxListed {
		return
	}
	r.refused[at] = true
	r.add(lockstepv1.Severity_SEVERITY_ERROR, at, fmt.Sprintf(format, args...))
}

// Warnf records a doubt.
func (r *Report) Warnf(at Position, format string, args ...any) {
	r.warnings++
	if r.warnings <= maxListed {
		r.add(lockstepv1.Severity_SEVERITY_WARNING, at, fmt.Sprintf(format, args...))
	}
}

// Noticef records what is not wrong, but worth knowing.
func (r *Report) Noticef(at Position, format string, args ...any) {
	r.notices++
	if r.notices <= maxListed {
		r.add(lockstepv1.Severity_SEVERITY_NOTICE, at, fmt.Sprintf(format, args...))
	}
}

func (r *Report) add(severity lockstepv1.Severity, at Position, message string) {
	// Protobuf refuses to send a string that is not UTF-8, and a file's name can be any bytes.
	r.list = append(r.list, &lockstepv1.Diagnostic{
		Severity: severity,
		File:     strings.ToValidUTF8(at.File, "?"),
		Line:     int32(at.Line),
		Field:    strings.ToValidUTF8(at.Field, "?"),
		Message:  strings.ToValidUTF8(message, "?"),
	})
}

// Errors counts the errors so far.
func (r *Report) Errors() int { return r.errors + r.repeats }

// Diagnostics lists what was found, file by file and in the order of the lines.
func (r *Report) Diagnostics() []*lockstepv1.Diagnostic {
	rank := map[string]int{}
	for _, d := range r.list {
		if _, ok := rank[d.File]; !ok {
			rank[d.File] = len(rank)
		}
	}
	list := slices.Clone(r.list)
	slices.SortStableFunc(list, func(a, b *lockstepv1.Diagnostic) int {
		return cmp.Or(cmp.Compare(rank[a.File], rank[b.File]), cmp.Compare(a.Line, b.Line))
	})
	if more := max(r.errors-maxListed, 0) + max(r.warnings-maxListed, 0); more > 0 {
		list = append(list, &lockstepv1.Diagnostic{
			Severity: lockstepv1.Severity_SEVERITY_WARNING,
			Message:  fmt.Sprintf("%d more findings are not listed; mend those above and run again", more),
		})
	}
	if more := r.notices - maxListed; more > 0 {
		list = append(list, &lockstepv1.Diagnostic{
			Severity: lockstepv1.Severity_SEVERITY_NOTICE, Message: fmt.Sprintf("%d more notices are not listed", more),
		})
	}
	return list
}

// Quote spells a name or a path for a message, cut short if it is absurdly long.
func Quote(s string) string {
	const longest = 256
	if len(s) > longest {
		s = strings.ToValidUTF8(s[:longest], "") + "..."
	}
	return strconv.Quote(s)
}
