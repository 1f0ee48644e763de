// Package sshkey reads SSH public keys as sshd does, says which files hold them, and says which of them are revoked. It does
// no I/O.
package sshkey

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Prefix begins every fingerprint.
const Prefix = "SHA256:"

// Set holds fingerprints.
type Set map[string]bool

// Key is one line's key.
type Key struct {
	// Fingerprint is empty if the line has no key. For a certificate, it is that of the key which is certified.
	Fingerprint, Comment string
	// Sound means that the key is whole, and of a known type.
	Sound bool
}

// keyType matches the names of keys' types, and no option.
var keyType = regexp.MustCompile(`^(ssh|ecdsa|sk|rsa|webauthn)-[\w@.-]+$`)

// Parse reads one line of an authorized_keys file. The library's parser would not do: it passes over lines that sshd accepts.
func Parse(line string) Key {
	line, _, _ = strings.Cut(line, "\x00")
	if line = strings.TrimLeft(line, " \t"); strings.HasPrefix(line, "#") {
		return Key{}
	}
	kind, rest := field(line)
	if !keyType.MatchString(kind) {
		if kind, rest = field(afterOptions(line)); !keyType.MatchString(kind) {
			return Key{}
		}
	}
	encoded, comment := field(rest)
	if encoded == "" {
		return Key{}
	}
	blob, err := base64.StdEncoding.DecodeString(strings.NewReplacer("\v", "", "\f", "").Replace(encoded))
	if err != nil {
		blob = []byte(encoded)
	}
	blob, sound := canonical(blob)
	sum := sha256.Sum256(blob)
	return Key{Prefix + base64.RawStdEncoding.EncodeToString(sum[:]), strings.TrimSpace(comment), sound}
}

func field(s string) (first, rest string) {
	s = strings.TrimLeft(s, " \t")
	if i := strings.IndexAny(s, " \t\r\n"); i >= 0 {
		return s[:i], s[i:]
	}
	return s, ""
}

func afterOptions(line string) string {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch {
		case strings.HasPrefix(line[i:], `\"`):
			i++
		case line[i] == '"':
			quoted = !quoted
		case !quoted && (line[i] == ' ' || line[i] == '\t'):
			return line[i:]
		}
	}
	return ""
}

// otherNames are those that sshd also takes for a type inside a key, in lower case.
var otherNames = map[string]string{
	"rsa": ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA256: ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA512: ssh.KeyAlgoRSA,
	"dsa": "ssh-dss", "ed25519": ssh.KeyAlgoED25519, "ed25519-sk": ssh.KeyAlgoSKED25519,
	"webauthn-" + ssh.KeyAlgoSKECDSA256: ssh.KeyAlgoSKECDSA256,
}

// canonical gives one spelling to the blobs that sshd takes for one key, such as those whose numbers begin with zeros.
func canonical(blob []byte) (_ []byte, sound bool) {
	var parts struct {
		Name string
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(blob, &parts) != nil {
		return blob, false
	}
	parts.Name = strings.TrimSuffix(parts.Name, "\x00")
	if name, other := otherNames[strings.ToLower(parts.Name)]; other {
		parts.Name = name
	}
	key, err := ssh.ParsePublicKey(ssh.Marshal(parts))
	if err != nil {
		return blob, false
	}
	if certificate, ok := key.(*ssh.Certificate); ok {
		key = certificate.Key
	}
	return key.Marshal(), true
}

// ParseFingerprint returns a fingerprint as ssh-keygen prints it. Its error does not quote the input.
func ParseFingerprint(s string) (string, error) {
	s = strings.TrimSpace(s)
	if len(s) > len(Prefix) && strings.EqualFold(s[:len(Prefix)], Prefix) {
		sum, err := base64.RawStdEncoding.Strict().DecodeString(strings.TrimRight(s[len(Prefix):], "="))
		if err == nil && len(sum) == sha256.Size {
			return Prefix + base64.RawStdEncoding.EncodeToString(sum), nil
		}
	}
	return "", errors.New("a fingerprint is SHA256: and 43 characters of base64, as `ssh-keygen -l -f FILE` prints it")
}

// In returns the keys in a text.
func In(text string) Set {
	keys := Set{}
	for line := range strings.Lines(text) {
		if key := Parse(line).Fingerprint; key != "" {
			keys[key] = true
		}
	}
	return keys
}

// encodedKey matches the base64 of a key, which begins with the length of its type's name.
var encodedKey = regexp.MustCompile(`AAAA[A-Za-z0-9+/]+=*`)

// Anywhere returns the keys in a text that does not have one to a line, such as JSON.
func Anywhere(text string) Set {
	keys := Set{}
	for _, encoded := range encodedKey.FindAllString(text, -1) {
		if key := Parse("ssh-key " + encoded); key.Sound {
			keys[key.Fingerprint] = true
		}
	}
	return keys
}

// Has says whether a line's key is in the set.
func (s Set) Has(line string) bool { return len(s) > 0 && s[Parse(line).Fingerprint] }

// Strip returns a text without the lines whose keys are in the set. All other lines stay byte for byte.
func (s Set) Strip(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if !s.Has(line) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// InForce returns the revocations that no entry lifts.
func InForce(entries []*pb.KeyEntry) (revocations []*pb.KeyEntry) {
	lifted := map[string]bool{}
	for _, e := range entries {
		lifted[e.GetId()] = lifted[e.GetId()] || e.GetLifted()
	}
	for _, e := range entries {
		if !lifted[e.GetId()] {
			revocations = append(revocations, e)
		}
	}
	return revocations
}

// Revoked returns the keys that have a revocation in force.
func Revoked(entries []*pb.KeyEntry) Set {
	keys := Set{}
	for _, e := range InForce(entries) {
		keys[e.GetFingerprint()] = true
	}
	return keys
}

// Missing returns, each once, those of the offered entries that a list lacks.
func Missing(list, offered []*pb.KeyEntry) (missing []*pb.KeyEntry) {
	have := make(map[string]bool, len(list))
	for _, e := range list {
		have[string(e.GetSignature())] = true
	}
	for _, e := range offered {
		if !have[string(e.GetSignature())] {
			missing, have[string(e.GetSignature())] = append(missing, e), true
		}
	}
	return missing
}
