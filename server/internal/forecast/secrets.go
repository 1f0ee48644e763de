package forecast

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// hidden stands for a value that a plan does not give.
const hidden = text.Hidden

var (
	// wellKnown matches paths that hold credentials whatever their mode is.
	wellKnown = regexp.MustCompile(`^/var/lib/kubelet/config\.json$|^/(root|var/roothome)/|^/etc/(g?shadow-?|wireguard/.*|NetworkManager/system-connections/.*)$|` +
		`(?i)(/auth\.json|/\.docker/config\.json|/\.dockercfg|kubeconfig|/\.kube/config|[/.]netrc|htpasswd|\.pgpass|[/-]credentials|` +
		`[._-]key|\.keys|\.keytab|\.p12|\.pfx|\.jks|[/._-](secrets?|token|password)(\.\w+)?|/id_(rsa|dsa|ecdsa|ed25519))$|/secrets?/`)
	// passwordHash matches the forms of crypt(3), htpasswd, LDAP and GRUB, also as a script or a unit escapes them.
	passwordHash = regexp.MustCompile(`\$(1|2[abxy]?|5|6|7|g?y|apr1|sha1|md5|argon2\w*|pbkdf2[\w-]*|scrypt)\\*\$+[\w./+=,$\\-]{3,}|` +
		`grub\.pbkdf2\.\S+|\{S?SHA\d*\}\S+`)
	// assignment matches a value that is named like a secret, and all that follows it on its line.
	assignment = regexp.MustCompile(`(?i)((` + secretName + `|[_.-](pass|passwd|pwd)|\bauthorization)\\?["']?\s*[=:]\s*|` +
		`\bpasswd=|--[\w-]*` + secretName + `\s+|\bBearer\s+|^\s*(\w+_(password|secret|token)|auth_pass|requirepass)\s+)\S.*`)
	// urlSecrets match the places in a URL that can hold one: the password, a user that has none, and the query.
	urlSecrets = []struct {
		pattern *regexp.Regexp
		masked  string
	}{
		{regexp.MustCompile(`(://[^/\s:@]*:)[^/\s]+@`), "${1}" + hidden + "@"},
		{regexp.MustCompile(`(https?://)[^/\s:@]+@`), "${1}" + hidden + "@"},
		{regexp.MustCompile(`(https?://[^\s"'?]+\?)[^\s"']+`), "${1}" + hidden},
	}
)

const secretName = `(password|passphrase|secret|token|(\b|_)psk|(api|access|secret|private|auth|activation|license|shared)[_-]?key(_base)?)`

// secretPath says why a path's contents count as secret, or "".
func secretPath(name string, all map[string]desired.Path) string {
	switch {
	case all[name].Shape == desired.File && private(all[name]):
		return "the file is not world-readable"
	case wellKnown.MatchString(name):
		return "the path is known for secrets"
	}
	for dir := range text.Ancestors(name) {
		if private(all[dir]) {
			return "not everyone can enter " + dir
		}
	}
	return ""
}

// hasCredential says whether contents give a file away as a secret.
func hasCredential(data []byte) bool {
	return slices.ContainsFunc([]string{
		"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", `"auths"`, "client-key-data", "AGE-SECRET-KEY-", "kind: Secret", `"kind": "Secret"`, `"kind":"Secret"`,
	}, func(mark string) bool { return bytes.Contains(data, []byte(mark)) })
}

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

// maskLine hides the secrets in one line of something that is shown otherwise. The patterns are slow, so each is tried only on a
// line that has some part of it.
func maskLine(line string, contents pb.Disclosure) string {
	lower := strings.ToLower(line)
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(lower, part) })
	}
	if has("$", "grub.", "sha") {
		line = passwordHash.ReplaceAllLiteralString(line, hidden)
	}
	if contents == pb.Disclosure_DISCLOSURE_ALL {
		return line
	}
	if has("pass", "pwd", "auth", "secret", "token", "psk", "key", "bearer") {
		line = assignment.ReplaceAllString(line, "${1}"+hidden)
	}
	if has("://") {
		for _, place := range urlSecrets {
			line = place.pattern.ReplaceAllString(line, place.masked)
		}
	}
	return line
}
