// Package sensitive tells contents that look secret although no one has declared them so. Plans and nodes' diffs both go by it.
// It does no I/O.
package sensitive

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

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
		{regexp.MustCompile(`(://[^/\s:@]*:)[^/\s]+@`), "${1}" + text.Hidden + "@"},
		{regexp.MustCompile(`(https?://)[^/\s:@]+@`), "${1}" + text.Hidden + "@"},
		{regexp.MustCompile(`(https?://[^\s"'?]+\?)[^\s"']+`), "${1}" + text.Hidden},
	}
)

const secretName = `(password|passphrase|secret|token|(\b|_)psk|(api|access|secret|private|auth|activation|license|shared)[_-]?key(_base)?)`

// Path says why a path's contents count as secret, or "".
func Path(name string, all map[string]desired.Path) string {
	switch {
	case all[name].Shape == desired.File && Private(all[name]):
		return "the file is not world-readable"
	case wellKnown.MatchString(name):
		return "the path is known for secrets"
	}
	for dir := range text.Ancestors(name) {
		if Private(all[dir]) {
			return "not everyone can enter " + dir
		}
	}
	return ""
}

// HasCredential says whether contents give a file away as a secret.
func HasCredential(data []byte) bool {
	return slices.ContainsFunc([]string{
		"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", `"auths"`, "client-key-data", "AGE-SECRET-KEY-", "kind: Secret", `"kind": "Secret"`, `"kind":"Secret"`,
	}, func(mark string) bool { return bytes.Contains(data, []byte(mark)) })
}

// Private says whether a path is closed to some users.
func Private(p desired.Path) bool {
	return p.Shape == desired.File && p.Mode&0o004 == 0 || p.Shape == desired.Directory && p.Mode&0o001 == 0
}

var hashFiles = regexp.MustCompile(`^/etc/(g?shadow-?|security/opasswd)$|htpasswd$`)

// HoldsHashes says whether a path is known for password hashes, some of which have no form to tell them by.
func HoldsHashes(name string) bool { return hashFiles.MatchString(name) }

// MaskHashes hides the password hashes in one line.
func MaskHashes(line string) string {
	if !mentions(line, "$", "grub.", "sha") {
		return line
	}
	return passwordHash.ReplaceAllLiteralString(line, text.Hidden)
}

// MaskValues hides the values in one line that are named like secrets, or stand where a URL has them.
func MaskValues(line string) string {
	if mentions(line, "pass", "pwd", "auth", "secret", "token", "psk", "key", "bearer") {
		line = assignment.ReplaceAllString(line, "${1}"+text.Hidden)
	}
	if strings.Contains(line, "://") {
		for _, place := range urlSecrets {
			line = place.pattern.ReplaceAllString(line, place.masked)
		}
	}
	return line
}

// mentions says whether a line has some part of a pattern. The patterns are slow, so each is tried only on such a line.
func mentions(line string, parts ...string) bool {
	lower := strings.ToLower(line)
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(lower, part) })
}
