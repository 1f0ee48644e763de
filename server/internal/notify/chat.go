package notify

import (
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// Slack and Mattermost agree on little markup but code spans, in which neither formats text nor, in Mattermost's case,
// links or mentions anything. But both act on <…> wherever it stands, and a backquote would end the span.
var inert = strings.NewReplacer("`", "'", "<", "‹", ">", "›")

// code shows a name or a command so that it can be copied.
func code(s string) string { return "`" + inert.Replace(text.Line(s)) + "`" }

const (
	zeroWidthSpace = "\u200b"
	// longestQuote is in bytes.
	longestQuote = 200
)

// defused breaks up what would be a mention or a link outside a code span.
var defused = strings.NewReplacer(
	"@", "@"+zeroWidthSpace, "://", ":"+zeroWidthSpace+"//", "](", "]"+zeroWidthSpace+"(", "www.", "www"+zeroWidthSpace+".")

// quote shows someone's own words. They stay plain even where the text is shown without its code spans, as in a preview.
func quote(s string) string { return defused.Replace(code(text.Clip(s, longestQuote))) }

var plainWord = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9'-]*)?$`)

// prose shows a sentence of the server's that has names in it. Each word that a chat might act on is quoted.
func prose(sentence string) string {
	words := strings.Fields(sentence)
	for i, word := range words {
		if bare := strings.TrimRight(word, ".,:;"); !plainWord.MatchString(bare) {
			words[i] = quote(bare) + word[len(bare):]
		}
	}
	return strings.Join(words, " ")
}
