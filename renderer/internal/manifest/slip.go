package manifest

import "strings"

// IsSlip reports whether a word is the one that is meant, in any case, or at most two letters away from it.
func IsSlip(word, meant string) bool {
	const most = 2
	return len(word) <= len(meant)+most && distance(strings.ToLower(word), meant) <= min(most, len(meant)/3)
}
