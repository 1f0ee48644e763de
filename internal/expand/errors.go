package expand

import "fmt"

// Kind is why an expansion failed.
type Kind int

// The kinds.
const (
	// Mistake is anything else that is wrong with a template or with values.
	Mistake Kind = iota
	MissingValue
	MissingLabel
	MissingFact
	MissingSecret
	// BadLabel and BadFact have characters that are not plain.
	BadLabel
	BadFact
	// Limit means that a template is too large, or takes too many steps or bytes.
	Limit
)

// Error is why a template cannot be parsed, or expanded for a node. An error of an expansion names keys and functions, and
// never holds a value or a secret.
type Error struct {
	// Path is the file on the machine. It is empty in an error of Parse.
	Path string
	// Line counts from the template's first line. It is 0 if no line is at fault.
	Line int
	Kind Kind
	// Key is the value, label, fact or secret, if the error is about one.
	Key string
	// Problem says what is wrong, and what to do.
	Problem string
}

func (e *Error) Error() string {
	switch {
	case e.Path != "" && e.Line > 0:
		return fmt.Sprintf("%s, line %d of its template: %s", e.Path, e.Line, e.Problem)
	case e.Path != "":
		return e.Path + ": " + e.Problem
	case e.Line > 0:
		return fmt.Sprintf("line %d of the template: %s", e.Line, e.Problem)
	}
	return e.Problem
}

func mistake(format string, args ...any) *Error {
	return &Error{Problem: fmt.Sprintf(format, args...)}
}

func limit(format string, args ...any) *Error {
	return &Error{Kind: Limit, Problem: fmt.Sprintf(format, args...)}
}
