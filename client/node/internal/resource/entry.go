package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/blob"
)

// hardlink is a kind that an Entry can ask for. On the disk it is a file like any other.
const hardlink host.Kind = "hardlink"

// EmptyDigest is that of an empty file.
var EmptyDigest = blob.Of(nil).GetDigest()

// Entry is what a path holds, or should.
type Entry struct {
	host.Info
	// Digest names a file's contents. Empty means whatever it holds, and nothing if it is new.
	Digest string `json:"digest,omitempty"`
	// User and Group stand in for the ids, which are then looked up when they are needed.
	User  string `json:"user,omitempty"`
	Group string `json:"group,omitempty"`
	// FromImage means whatever the booted ostree image has at the path, which after a change of OS is not what the plan saw.
	FromImage bool `json:"fromImage,omitempty"`
}

// Capture returns what a path holds. With contents, it makes sure that the blobs have a copy of a file's.
func (m Machine) Capture(ctx context.Context, path string, contents bool) (Entry, error) {
	e, err := m.observe(ctx, path, contents)
	if err == nil && (e.Kind == host.File || e.Kind == host.Directory) {
		e.Xattrs, err = m.Files.Xattrs(path)
		e.Xattrs = cmp.Or(e.Xattrs, host.NoXattrs) // Written again, it must not inherit its directory's default ACL.
	}
	if err != nil || e.Digest == "" || m.Blobs.Has(ctx, e.Digest) {
		return e, err
	}
	e.Digest, err = m.Blobs.Put(func(w io.Writer) error {
		_, err := m.Read(ctx, path, w)
		return err
	})
	return e, about("keeping a copy of "+path, err)
}

// observe is Capture with no copy and no extended attributes.
func (m Machine) observe(ctx context.Context, path string, contents bool) (e Entry, err error) {
	if e.Info, err = m.Files.Stat(path); err == nil && contents && e.Kind == host.File {
		e.Digest, err = m.Read(ctx, path, io.Discard)
	}
	return e, cmp.Or(err, ctx.Err())
}

// Read writes a file to w, and returns its digest.
func (m Machine) Read(ctx context.Context, path string, w io.Writer) (digest string, err error) {
	file, err := m.open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return journal.Digest(ctx, io.TeeReader(file, w))
}

// maxSettings is the size of the largest file that a plan looks inside. All others are only ever streamed.
const maxSettings = 8 << 20

var errTooLarge = errors.New("the file is too large to look inside")

// settings returns the contents of a file that a plan must understand.
func (m Machine) settings(ctx context.Context, digest string) ([]byte, error) {
	switch {
	case digest == EmptyDigest:
		return nil, nil
	case m.Blobs.Size(digest) > maxSettings:
		return nil, errTooLarge
	}
	return m.Blobs.Read(ctx, digest)
}

// concrete returns an entry for a path as it stands for this boot of the machine, with ids and no names.
func (m Machine) concrete(ctx context.Context, path string, e Entry) (Entry, error) {
	if e.FromImage {
		return m.Capture(ctx, imageRoot+path, true)
	}
	for id, account := range map[*uint32]host.Account{&e.UID: {Name: e.User}, &e.GID: {Group: true, Name: e.Group}} {
		if account.Name == "" {
			continue
		}
		found, err := m.Accounts.Find(ctx, account)
		if err != nil || found.Name == "" {
			return e, cmp.Or(err, fmt.Errorf("%s: there is no %s", path, account))
		}
		*id = found.ID
	}
	e.User, e.Group = "", ""
	return e, nil
}

// Difference says in a few words how a path differs from an entry, or returns "".
func (m Machine) Difference(ctx context.Context, path string, want Entry) (string, error) {
	want, err := m.concrete(ctx, path, want)
	if err != nil {
		return "", err
	}
	now, err := m.observe(ctx, path, want.Digest != "")
	switch {
	case err != nil:
		return "", err
	case want.Kind == hardlink && m.Files.Same(path, want.Target):
		return "", nil
	case now.Kind == host.Absent && want.Kind != host.Absent:
		return "is missing", nil
	case now.Kind != want.Kind:
		return "is a " + string(now.Kind), nil
	case now.Digest != want.Digest:
		return "has other contents", nil
	case now.Target != want.Target:
		return "points elsewhere", nil
	case now.Mode != want.Mode:
		return fmt.Sprintf("has mode %04o, not %04o", now.Mode, want.Mode), nil
	case now.Owner != want.Owner:
		return fmt.Sprintf("belongs to %d:%d, not %d:%d", now.UID, now.GID, want.UID, want.GID), nil
	case want.Xattrs == "":
		return "", nil
	}
	if xattrs, err := m.Files.Xattrs(path); err != nil || cmp.Or(xattrs, host.NoXattrs) == want.Xattrs {
		return "", err
	}
	return "has other extended attributes", nil
}
