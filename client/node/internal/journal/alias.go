package journal

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// aliasName is a hash from which a blob's digest cannot be told. A file of that name, among the blobs, holds the digest.
var aliasName = regexp.MustCompile(`^sha512-[0-9a-f]{128}$`)

// Named returns the digest of the blob with a hash as a Remote spells it, or "" if that is not known. The blob may be gone.
func (b *Blobs) Named(hash string) string {
	digest, direct := strings.CutPrefix(hash, "sha256-")
	if aliasName.MatchString(hash) {
		data, _ := os.ReadFile(filepath.Join(b.dir, hash))
		digest = string(data)
	} else if !direct {
		return ""
	}
	if !blob.Valid(digest) {
		return ""
	}
	return digest
}

// Name notes that a blob was verified to have a hash, for as long as Keep is given that hash.
func (b *Blobs) Name(hash, digest string) error {
	switch {
	case b.Named(hash) == digest:
		return nil
	case !aliasName.MatchString(hash):
		return fmt.Errorf("a blob cannot be named by a hash of %d characters", len(hash))
	}
	return disk.Write(filepath.Join(b.dir, hash), []byte(digest), 0o600)
}
