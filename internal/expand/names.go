package expand

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

const maxSecretName = 128

var secretName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9][A-Za-z0-9._-]*)*$`)

// CheckSecretName says what is wrong with the name of a secret. A valid name needs no quoting in a shell.
func CheckSecretName(name string) error {
	if len(name) > maxSecretName || !secretName.MatchString(name) {
		return fmt.Errorf("%q is not a name for a secret: use up to %d letters, digits, dots, dashes and underscores, "+
			"with slashes between parts that each begin with a letter or a digit, as in db/password",
			text.Clip(name, maxSecretName), maxSecretName)
	}
	return nil
}

// Placeholder stands for a secret's value wherever a person sees an expansion. It serves as a Node's Secret.
func Placeholder(name string) ([]byte, bool) { return []byte("(secret " + name + ")"), true }

// plainMarks are what a label or a fact may have besides ASCII letters and digits. None of them ends a word, a string or a
// line, or begins a comment, in a common format.
const plainMarks = "._-+:/~"

func plain(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(plainMarks, r)
	})
}

// checkPlain keeps a node's own word from adding a line or a setting to a file.
func checkPlain(noun string, kind Kind, keys Keys, has map[string]string) error {
	for _, key := range keys.Of(has) {
		if value, ok := has[key]; ok && (!plain(key) || !plain(value)) {
			return &Error{Kind: kind, Key: key, Problem: fmt.Sprintf(
				"the template can read the %s %q, which has characters other than letters, digits and %s, and so could add a setting "+
					"to the file: correct the %s, or use a value in its place", noun, text.Clip(key, maxShownKey), plainMarks, noun)}
		}
	}
	return nil
}
