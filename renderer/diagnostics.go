package renderer

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Diagnostics are the mistakes and doubts that were found in an input.
type Diagnostics []*lockstepv1.Diagnostic

// HasErrors reports whether any of them refuses the input.
func (d Diagnostics) HasErrors() bool { return slices.ContainsFunc(d, isError) }

func isError(d *lockstepv1.Diagnostic) bool {
	return d.GetSeverity() == lockstepv1.Severity_SEVERITY_ERROR
}

// Strict returns a copy in which the warnings are errors.
func (d Diagnostics) Strict() Diagnostics {
	strict := slices.Clone(d)
	for i, one := range strict {
		if one.GetSeverity() == lockstepv1.Severity_SEVERITY_WARNING {
			strict[i] = proto.CloneOf(one)
			strict[i].Severity = lockstepv1.Severity_SEVERITY_ERROR
		}
	}
	return strict
}

// String gives one line for each, "file:line: error|warning|notice: field: message", without the parts that are absent and
// without a final newline. What a terminal would act on is escaped.
func (d Diagnostics) String() string {
	lines := make([]string, len(d))
	for i, one := range d {
		place, severity := one.GetFile(), "warning"
		if line := strconv.Itoa(int(one.GetLine())); one.GetLine() > 0 && place != "" {
			place += ":" + line
		} else if one.GetLine() > 0 {
			place = "line " + line
		}
		if isError(one) {
			severity = "error"
		} else if one.GetSeverity() == lockstepv1.Severity_SEVERITY_NOTICE {
			severity = "notice"
		}
		parts := slices.DeleteFunc([]string{place, severity, one.GetField(), one.GetMessage()}, func(s string) bool { return s == "" })
		lines[i] = escape(strings.Join(parts, ": "))
	}
	return strings.Join(lines, "\n")
}

func escape(s string) string {
	var out strings.Builder
	for _, r := range s {
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
