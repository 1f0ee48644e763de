package show

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

var (
	// markup is all that can mean something to Markdown or HTML in the middle of a line.
	markup    = regexp.MustCompile("[\\\\`*_\\[\\]<>&|~$!]")
	backticks = regexp.MustCompile("`+")
	// linkable is what GitHub would make a link or a mention of, even if it is escaped.
	linkable = regexp.MustCompile(`(?i)@|#\d|://|www\.|:\w+:`)
)

func entities(s string) string {
	return markup.ReplaceAllStringFunc(s, func(c string) string { return fmt.Sprintf("&#%d;", c[0]) })
}

// code sets text as code, in a line or in a table's cell. Parsers differ on a pipe or a backslash in a span in a table, so
// text with those is set with HTML, in which every parser takes an entity for a character.
func code(s string) string {
	switch s = text.Clip(text.Line(s), 500); {
	case s == "":
		return ""
	case strings.ContainsAny(s, "`|\\"):
		return "<code>" + strings.NewReplacer(":", "&#58;", "@", "&#64;", ".", "&#46;").Replace(entities(s)) + "</code>"
	}
	return "`" + s + "`"
}

// prose sets words that may hold some of a user's. It must not start a line.
func prose(s string) string {
	words := strings.Fields(text.Clip(text.Line(s), 1000))
	for i, word := range words {
		if words[i] = entities(word); linkable.MatchString(word) {
			words[i] = code(word)
		}
	}
	return strings.Join(words, " ")
}

// fenced sets lines as a diff, in a fence that is longer than any run of backticks in them.
func fenced(lines []string) string {
	body, length := strings.Join(lines, "\n"), 3
	for _, run := range backticks.FindAllString(body, -1) {
		length = max(length, len(run)+1)
	}
	fence := strings.Repeat("`", length)
	return fence + "diff\n" + body + "\n" + fence
}
