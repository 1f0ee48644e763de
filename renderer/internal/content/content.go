// Package content decodes the bytes that configs carry, and stands short references in for them, so that validating,
// merging and storing a config cost the same however large its files are. It fetches nothing, and its errors never
// quote contents.
package content

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// MaxFile is the most bytes that one file may have once it is decoded.
const MaxFile = 64 << 20

// refPrefix makes a reference a valid data URL, which Ignition's validator accepts as a source. No user's text can
// pass for one, since every data URL and every unit's contents is replaced when it is read.
const refPrefix = "data:,sha256-"

// A reference also says what the contents are, so that this goes with them in a merge.
const (
	secretPrefix   = "data:,secret-"
	templateSuffix = ",template"
	// withSecrets follows templateSuffix if the template names a secret.
	withSecrets = ",secrets"
)

// SecretRef returns the reference to a secret's value.
func SecretRef(name string) string { return secretPrefix + name }

// AsTemplate returns the reference to the same bytes as a template.
func AsTemplate(ref string, hasSecrets bool) string {
	if hasSecrets {
		return ref + templateSuffix + withSecrets
	}
	return ref + templateSuffix
}

// IsMarked says whether a reference is to a template or a secret.
func IsMarked(ref *string) bool {
	blob := Blob(ref)
	return blob.GetTemplate() || blob.GetSecret() != ""
}

// HasSecret says whether a reference is to a secret, or to a template that names one.
func HasSecret(ref *string) bool {
	blob := Blob(ref)
	return blob.GetSecret() != "" || blob.GetTemplate() && strings.HasSuffix(*ref, withSecrets)
}

var (
	errFile  = fmt.Errorf("the contents are larger than the limit of %d MiB a file; ship them in the OS image", MaxFile>>20)
	errTotal = manifest.InputLimit(fmt.Sprintf("the decoded contents are larger than the limit of %d MiB an input; apply it in parts",
		manifest.MaxInput>>20))
)

// Store holds the contents of one input. The zero value is ready to use.
type Store struct {
	blobs   map[string][]byte
	decoded int
}

// Put keeps data, and returns the reference to it.
func (s *Store) Put(data []byte) string {
	blob := BlobOf(data)
	if s.blobs == nil {
		s.blobs = map[string][]byte{}
	}
	s.blobs[blob.Digest] = data
	return refPrefix + blob.Digest + "-" + strconv.FormatInt(blob.Size, 10)
}

// Blobs maps the digest of all that was put to its bytes.
func (s *Store) Blobs() map[string][]byte {
	if s.blobs == nil {
		return map[string][]byte{}
	}
	return s.blobs
}

// Charge counts one file of the given size against the limits.
func (s *Store) Charge(size int) error {
	s.decoded += size
	switch {
	case size > MaxFile:
		return errFile
	case s.decoded > manifest.MaxInput:
		return errTotal
	}
	return nil
}

// BlobOf names data.
func BlobOf(data []byte) *lockstepv1.Blob {
	sum := sha256.Sum256(data)
	return &lockstepv1.Blob{Digest: hex.EncodeToString(sum[:]), Size: int64(len(data))}
}

// Blob is what a reference names. It is nil for what is unset or no reference, such as a remote source.
func Blob(ref *string) *lockstepv1.Blob {
	if ref == nil {
		return nil
	}
	if name, ok := strings.CutPrefix(*ref, secretPrefix); ok {
		return &lockstepv1.Blob{Secret: name}
	}
	rest, isRef := strings.CutPrefix(*ref, refPrefix)
	rest, _, template := strings.Cut(rest, templateSuffix)
	digest, length, _ := strings.Cut(rest, "-")
	size, err := strconv.ParseInt(length, 10, 64)
	if !isRef || err != nil || size < 0 || len(digest) != 2*sha256.Size {
		return nil
	}
	return &lockstepv1.Blob{Digest: digest, Size: size, Template: template}
}
