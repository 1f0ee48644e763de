// Package pkgname says what may be the name or the version of a package. Nothing that it lets through can pass for a flag, a
// path or a glob. A name may still hold a dot or end in a plus, so apt must be told to take it as it is.
package pkgname

import (
	"fmt"
	"regexp"
	"strings"
)

// The lengths are not in the patterns, where they would make a check of a whole machine's packages many times slower.
const (
	maxLength       = 200
	maxArchitecture = 31
)

// NamePattern is the regular expression that a name matches.
const NamePattern = `^[A-Za-z0-9]([A-Za-z0-9._+-]*[A-Za-z0-9_+])?(:[a-z0-9][a-z0-9_]*)?$`

var (
	name    = regexp.MustCompile(NamePattern)
	version = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+~^:-]*$`)
)

// Check says why something is no package's name. An architecture may follow a colon.
func Check(s string) error {
	bare, architecture, _ := strings.Cut(s, ":")
	if len(bare) > maxLength || len(architecture) > maxArchitecture || !name.MatchString(s) {
		return fmt.Errorf("%.80q is not a package's name, which begins with a letter or a digit, has only those and . _ + -, "+
			"and does not end in . or -", s)
	}
	return nil
}

// CheckVersion says why something is no package's version.
func CheckVersion(s string) error {
	if len(s) > maxLength || !version.MatchString(s) {
		return fmt.Errorf("%.80q is not a package's version; give a whole one such as 1.22.1-9, with no pattern or range", s)
	}
	return nil
}
