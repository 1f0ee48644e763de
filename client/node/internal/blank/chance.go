package blank

import (
	"bytes"
	"debug/elf"
	"slices"
	"strings"
	"sync"
)

// fieldSeparators mark a value as one of several fields, such as a URL or a file.
const fieldSeparators = "\n:=,;<"

// chanceWords returns a test of whether a message may have a part of a value by chance, since the daemon can say it by itself.
// That never holds for a part of a value with several fields, which may be a whole password.
func chanceWords(spellings []string) func(part string) bool {
	ownWords, asked := sync.OnceValue(programText), map[string]bool{}
	return func(part string) bool {
		if _, known := asked[part]; !known {
			inField := func(s string) bool {
				return strings.ContainsAny(strings.TrimSpace(s), fieldSeparators) && strings.Contains(s, part)
			}
			asked[part] = bytes.Contains(ownWords(), []byte(part)) && !slices.ContainsFunc(spellings, inField)
		}
		return asked[part]
	}
}

// programText returns the constants of the running program, and so every sentence that the daemon and its libraries can say in
// their own words. If they cannot be read there are none, and more is blanked.
func programText() []byte {
	program, err := elf.Open("/proc/self/exe")
	if err != nil {
		return nil
	}
	defer func() { _ = program.Close() }()
	constants := program.Section(".rodata")
	if constants == nil {
		return nil
	}
	text, _ := constants.Data()
	return text
}
