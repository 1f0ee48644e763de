package text

import (
	"regexp"
	"strings"
)

var (
	urlScheme = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*:`)
	// urlPlace has the host and the path in what follows a scheme. A port must be a number, so that the start of a password
	// with a slash in it does not pass for one.
	urlPlace = regexp.MustCompile(`^//(?:[^/?#]*@)?((?:\[[^/?#@\]]*\]|[^/?#@:]*)(?::[0-9]*)?(?:/[^?#]*)?)(?:[?#]|$)`)
)

// RemoteURL returns a URL as it may be shown: without the user, the password, the query and the fragment, any of which
// can be a secret.
func RemoteURL(raw string) string {
	scheme := urlScheme.FindString(raw)
	rest := raw[len(scheme):]
	if scheme != "" && !strings.HasPrefix(rest, "//") {
		return Clip(scheme, 32) + "…" // Such as a data URL, which is its contents.
	}
	place := urlPlace.FindStringSubmatch(rest)
	if place == nil {
		return "(an invalid URL)"
	}
	return Clip(Line(scheme+"//"+place[1]), 512)
}
