package host

import (
	"context"
	"io"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

// KeyFilter stands between the daemon and the files from which sshd reads keys. It keeps the lines of revoked keys off the disk,
// and shows each file as if they were still in it. So no plan, check or look for drift has to know of revocations.
type KeyFilter interface {
	// Patterns reads the machine's config for sshd again, and returns the patterns that name such files.
	Patterns() sshkey.Patterns
	// Covers says whether a final path is such a file.
	Covers(p string) bool
	// Read returns what read does, with the lines that were left out.
	Read(p string, view KeyView, read func() (string, error)) (string, error)
	// Write has write put a text on the disk, less the lines of revoked keys.
	Write(p, text string, write func(string) error) error
	// PutBack is Files.PutBack for a file that may have been preserved before a key was revoked.
	PutBack(p string) error
	// Strip returns a text less the lines of revoked keys.
	Strip(text string) string
	// Sweep takes revoked keys out of every file now.
	Sweep(ctx context.Context)
	// Drop takes out of each user's files, for good, the keys that one config named for the user and the next does not. It
	// returns those keys by user.
	Drop(ctx context.Context, before, after NamedKeys) (map[string]sshkey.Set, error)
}

// KeyView says which of the lines that were left out a reader sees.
type KeyView int

const (
	// AllLines has all of them.
	AllLines KeyView = iota
	// WithoutLateLines lacks the copies that were added after their revocation. Such an edit has been undone, and is no drift.
	WithoutLateLines
)

// NamedKeys are the keys that a config names: by user, and by the path of a file of keys that it writes.
type NamedKeys struct {
	Users map[string]sshkey.Set `json:"users,omitempty"`
	Files map[string]sshkey.Set `json:"files,omitempty"`
	// Accounts are the users as they were before the update. It may delete one, and a directory service may not list one.
	Accounts []Identity `json:"accounts,omitempty"`
}

// Keys returns the tree's filter, or else one that changes nothing.
func (f *Files) Keys() KeyFilter {
	if f == nil || f.KeyFilter == nil {
		return unfiltered{f}
	}
	return f.KeyFilter
}

// WriteKeys writes a file of SSH keys, less those that are revoked.
func (f *Files) WriteKeys(p string, info Info, text string) error {
	return f.Keys().Write(p, text, func(text string) error {
		return f.Write(p, info, func(out io.Writer) error {
			_, err := io.WriteString(out, text)
			return err
		})
	})
}

// RemoveKeys is Remove for a path that may be a file of SSH keys. The lines that were left out of it go too.
func (f *Files) RemoveKeys(p string) error {
	return f.Keys().Write(p, "", func(string) error { return f.Remove(p) })
}

type unfiltered struct{ *Files }

func (unfiltered) Patterns() sshkey.Patterns { return sshkey.Usual() }
func (unfiltered) Covers(string) bool        { return false }
func (unfiltered) Strip(text string) string  { return text }
func (unfiltered) Sweep(context.Context)     {}

func (unfiltered) Read(_ string, _ KeyView, read func() (string, error)) (string, error) {
	return read()
}
func (unfiltered) Write(_, text string, write func(string) error) error { return write(text) }

func (unfiltered) Drop(context.Context, NamedKeys, NamedKeys) (map[string]sshkey.Set, error) {
	return nil, nil
}
