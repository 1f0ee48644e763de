package manifest

import (
	"bytes"
	"regexp"
)

var (
	blockStart  = regexp.MustCompile(`^[ -]*(?:[\w./-]+: +)?[|>][-+\d]*\s*(?:#.*\n?)?$`)
	scalarStart = regexp.MustCompile(`^[ -]*[\w./-]+: +[\w"'/]`)
)

// hasTooManyValues guesses from above, since the library builds its whole tree before anything can be counted, at some
// hundred bytes a value. The lines and commas of a file's contents are not values.
func hasTooManyValues(text []byte) bool {
	count := func(text []byte, marks string) (n int) {
		for _, mark := range []byte(marks) {
			n += bytes.Count(text, []byte{mark})
		}
		return n
	}
	if count(text, "\n,") <= maxValues {
		return false
	}
	const nowhere = -1
	values, brackets, block := 0, 0, nowhere
	for line := range bytes.Lines(text) {
		bare := bytes.TrimLeft(line, " ")
		indent := len(line) - len(bare)
		if len(bare) <= 1 || block != nowhere && indent > block {
			continue
		}
		values, block = values+1, nowhere
		switch head := line[:min(len(line), indent+256)]; {
		case brackets == 0 && blockStart.Match(head):
			block = len(line) - len(bytes.TrimLeft(line, " -"))
			if bytes.ContainsAny(line[block:block+1], "|>") {
				block = indent
			}
		case brackets == 0 && scalarStart.Match(head):
		default:
			values += count(line, ",")
			brackets = max(brackets+count(line, "[{")-count(line, "]}"), 0)
		}
		if values > maxValues {
			return true
		}
	}
	return false
}

// excessJSON counts the values of JSON without building them, and returns the offset of the one that is past room, or -1. Each
// value but the first follows a comma, or the bracket that opens its parent.
func excessJSON(text []byte, room int) int {
	if len(text) <= room {
		return -1
	}
	values, depth := 1, 0
	for i := 0; i < len(text) && depth <= maxDepth; i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			depth++
			if rest := bytes.TrimLeft(text[i+1:], " \t\n"); len(rest) > 0 && rest[0] != ']' && rest[0] != '}' {
				values++
			}
		case ']', '}':
			depth--
		case ',':
			values++
		}
		if values > room {
			return min(i, len(text))
		}
	}
	return -1
}
