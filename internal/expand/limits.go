package expand

import (
	"strings"
	"unicode"
)

// The limits of a template's source. Code is what stands between {{ and }}.
const (
	maxSource    = 1 << 20
	maxCode      = 64 << 10
	maxNesting   = 100
	maxVariables = 1000
	// MaxSpecCode is for all templates of a spec.
	MaxSpecCode = 256 << 10
)

// The limits of an expansion, for one template and for all of a spec. They may rise in a later release, and never fall: a
// node must be able to expand what a server has accepted.
const (
	maxSteps     = 1_000_000
	maxBytes     = 4 << 20
	maxSpecSteps = 2 * maxSteps
	maxSpecBytes = 2 * maxBytes
	// maxDepth counts the blocks and templates that are being run, one inside the other.
	maxDepth = 200
	maxHeld  = 10 * maxVariables
	// A step is about as much work as going through this many bytes.
	bytesPerStep = 32
	// itemBytes is what an item of a list or a map is charged.
	itemBytes = 32
)

// Cost is the work of an expansion.
type Cost struct {
	// Steps count what was evaluated, and Bytes what was printed or made by a function.
	Steps, Bytes int
}

// Work is the cost as one number, in steps.
func (c Cost) Work() int { return c.Steps + c.Bytes/bytesPerStep }

// measure returns how much code a source has, and refuses one that would cost the parser too much: that recurses for each
// level of nesting, and searches all variables for each use of one. Mistakes of syntax are left for the parser to find.
func measure(source string) (code int, err error) {
	if len(source) > maxSource {
		return 0, limit("the template is larger than %d MiB: put what does not vary in a file of its own", maxSource>>20)
	}
	// An "else if" nests in the parser, and ends with the block that it belongs to.
	var blocks []int
	depth, variables := 0, 0
	for rest := source; ; {
		_, after, found := strings.Cut(rest, "{{")
		if !found {
			return code, nil
		}
		a := scanAction(after)
		switch {
		case a.first == "end" && len(blocks) > 0:
			depth, blocks = blocks[len(blocks)-1], blocks[:len(blocks)-1]
		case a.first == "if" || a.first == "range" || a.first == "with" || a.first == "block" || a.first == "define":
			depth, blocks = depth+1, append(blocks, depth)
		case a.first == "else":
			depth++
		}
		code += a.code + len("{{}}")
		variables += a.declarations
		var e *Error
		switch {
		case depth+a.parentheses > maxNesting:
			e = limit("blocks and parentheses are nested more than %d deep: look things up in a map of values", maxNesting)
		case code > maxCode:
			e = limit("the template has more than %d KiB between {{ and }}: loop over a list of values", maxCode>>10)
		case variables > maxVariables:
			e = limit("the template declares more than %d variables: use values", maxVariables)
		}
		if e != nil {
			e.Line = 1 + strings.Count(source[:len(source)-len(after)], "\n")
			return 0, e
		}
		rest = after[a.length:]
	}
}

type action struct {
	first                                   string
	length, code, parentheses, declarations int
}

// scanAction reads what follows a {{, up to its }}.
func scanAction(s string) action {
	body := s
	if len(s) > 1 && s[0] == '-' && strings.ContainsRune(" \t\r\n", rune(s[1])) {
		body = s[2:]
	}
	if comment, ok := strings.CutPrefix(body, "/*"); ok {
		_, after, _ := strings.Cut(comment, "*/")
		return action{length: len(s) - len(after)}
	}
	body = strings.TrimLeft(body, " \t\r\n")
	rest := strings.TrimLeftFunc(body, func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) })
	a := action{first: body[:len(body)-len(rest)]}
	var quote byte
	open, i := 0, 0
	for ; i < len(s) && (quote != 0 || !strings.HasPrefix(s[i:], "}}")); i++ {
		switch c := s[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0 && quote != '`' && c == '\\':
			i++
		case quote != 0:
		case c == '"' || c == '\'' || c == '`':
			quote = c
		case c == '(':
			open++
			a.parentheses = max(a.parentheses, open)
		case c == ')':
			open--
		case c == ':':
			a.declarations++
		}
	}
	a.length = min(i, len(s))
	a.code = a.length
	return a
}
