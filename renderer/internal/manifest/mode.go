package manifest

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	notOctal = regexp.MustCompile(`^0[oO]?\d*[89]\d*$`)
	// A mode in letters is as ls prints it, or as chmod takes it.
	lsMode    = regexp.MustCompile(`^[-d]?((?:[r-][w-][x-]){3})\.?$`)
	chmodMode = regexp.MustCompile(`^[ugoa]+=[rwx]*(?:,[ugoa]+=[rwx]*)*$`)
)

// misspeltMode says what is wrong with the spelling of a number, if its key is that of a file's mode. Once it is a number, 0488
// cannot be told from 488, which is 0750.
func misspeltMode(key, text string) string {
	if !strings.HasSuffix(strings.ToLower(key), "mode") {
		return ""
	}
	mode := 0
	switch letters := lsMode.FindStringSubmatch(text); {
	case notOctal.MatchString(text):
		return "the mode is not octal, as it has an 8 or a 9 after its leading zero; write digits from 0 to 7, such as 0644"
	case letters != nil:
		for i, letter := range letters[1] {
			if letter != '-' {
				mode |= 0o400 >> i
			}
		}
	case chmodMode.MatchString(text):
		for clause := range strings.SplitSeq(text, ",") {
			who, what, _ := strings.Cut(clause, "=")
			whose := bits(who, map[rune]int{'u': 0o700, 'g': 0o070, 'o': 0o007, 'a': 0o777})
			mode = mode&^whose | whose&bits(what, map[rune]int{'r': 0o444, 'w': 0o222, 'x': 0o111})
		}
	default:
		return ""
	}
	return fmt.Sprintf("a mode is a number, not letters; write 0%03o in YAML, or %d in JSON", mode, mode)
}

func bits(letters string, values map[rune]int) (all int) {
	for _, letter := range letters {
		all |= values[letter]
	}
	return all
}
