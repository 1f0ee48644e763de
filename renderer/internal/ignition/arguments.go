package ignition

import (
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Arguments splits a list of kernel arguments on white space outside double quotes, keeping order and repeats.
func Arguments[T ~string](items []T, v manifest.Value, positions map[Entry]manifest.Position) []T {
	var words []T
	for i, item := range items {
		at := v.Index(i)
		if strings.Count(string(item), `"`)%2 != 0 {
			at.Errorf("a double quote is not closed, and would swallow the arguments after it; close it")
			continue
		}
		for _, word := range split(string(item)) {
			if HasControl(word) {
				at.Errorf("the kernel argument has a control character; remove it")
			}
			positions[Entry{KernelArgument, word}] = at.Position()
			words = append(words, T(word))
		}
		manifest.CheckLiteral(at, string(item))
	}
	return words
}

func split(item string) []string {
	var words []string
	start, quoted := 0, false
	for i, c := range []byte(item + " ") {
		switch {
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ' ' || c == '\t' || c == '\n' || c == '\r'):
			if i > start {
				words = append(words, item[start:i])
			}
			start = i + 1
		}
	}
	return words
}

func (r Reader) kernelArguments(given types.KernelArguments, v manifest.Value) types.KernelArguments {
	return types.KernelArguments{
		ShouldExist:    unique(Arguments(given.ShouldExist, v.Get("shouldExist"), r.Positions)),
		ShouldNotExist: unique(Arguments(given.ShouldNotExist, v.Get("shouldNotExist"), r.Positions)),
	}
}
