package text

import (
	"iter"
	"strings"
)

// Ancestors yields the folders above a clean path, the nearest first and without the root.
func Ancestors(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := strings.LastIndexByte(path, '/'); end > 0 && yield(path[:end]); {
			end = strings.LastIndexByte(path[:end], '/')
		}
	}
}
