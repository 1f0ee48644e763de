package forecast

import (
	"regexp"

	"github.com/lockstep-fleet/lockstep/internal/sensitive"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// hidden stands for a value that a plan does not give.
const hidden = text.Hidden

const secretWord = `(?:pw|pass|cred|secret|token|psk|auth)`

// secretArgument matches, up to its value, a kernel argument that is named like a secret, sets a variable that is, or has a login
// in it.
var secretArgument = regexp.MustCompile(`(?i)^([^=]*` + secretWord + `[^=]*=|[^=]*="?\w*` + secretWord + `\w*=)|^([^=]*=).*:.*@`)

// maskArgument hides the secrets in a kernel argument.
func maskArgument(argument string, contents pb.Disclosure) string {
	if contents != pb.Disclosure_DISCLOSURE_UNSPECIFIED && contents != pb.Disclosure_DISCLOSURE_ALL {
		return text.Argument(argument)
	}
	if key := secretArgument.FindStringSubmatch(argument); key != nil && contents != pb.Disclosure_DISCLOSURE_ALL {
		return key[1] + key[2] + hidden
	}
	return maskLine(argument, contents)
}

func (f *forecaster) mask(line string) string { return maskLine(line, f.Contents) }

// maskLine hides the secrets in one line of something that is shown otherwise.
func maskLine(line string, contents pb.Disclosure) string {
	if line = sensitive.MaskHashes(line); contents == pb.Disclosure_DISCLOSURE_ALL {
		return line
	}
	return sensitive.MaskValues(line)
}
