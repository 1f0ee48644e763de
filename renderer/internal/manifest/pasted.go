package manifest

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// placeholder is the start of an expression of Helm, Jinja, ERB, envsubst or Terraform.
var placeholder = regexp.MustCompile(`\{\{|\{%|<%|\$\{`)

// CheckLiteral warns of what a template or a word processor leaves in a word that a machine takes as it is, such as a
// kernel argument or a path. Such a word is valid, and is hardly ever meant.
func CheckLiteral(at Value, word string) {
	if mistake := leftover(word); mistake != "" {
		at.Warnf("%s", mistake)
	}
}

// CheckLiteralPath is CheckLiteral for a path, whose names may have spaces inside, but should have none at their ends.
func CheckLiteralPath(at Value, path string) {
	mistake := leftover(path)
	for name := range strings.SplitSeq(path, "/") {
		if mistake == "" && name != strings.Trim(name, " ") {
			mistake = "a name in the path starts or ends with a space, which becomes a part of that name; remove it"
		}
	}
	if mistake != "" {
		at.Warnf("%s", mistake)
	}
}

func leftover(word string) string {
	if start := placeholder.FindString(word); start != "" {
		return fmt.Sprintf("%q looks like a template that was not filled in, and machines get it as it is; "+
			"render the template first", start)
	}
	for _, r := range word {
		switch {
		case r <= unicode.MaxASCII:
		case unicode.Is(unicode.Quotation_Mark, r):
			return fmt.Sprintf("the curly quote %q quotes nothing, and machines get it as it is; "+
				"write a straight quote, or remove it", r)
		case unicode.Is(unicode.Dash, r):
			return fmt.Sprintf(`the dash %U is not the "-" of a keyboard; write "-" or "--"`, r)
		case unicode.IsSpace(r), unicode.Is(unicode.Cf, r):
			return fmt.Sprintf("there is a no-break space or another invisible character (%U), "+
				"which separates nothing; write a plain space, or remove it", r)
		}
	}
	return ""
}
