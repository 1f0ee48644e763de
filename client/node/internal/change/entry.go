package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
)

// hardlink is a kind that an Entry can ask for. On the disk it is a file like any other.
const hardlink host.Kind = "hardlink"

// Entry is what a path holds, or should.
type Entry struct {
	host.Info
	// Digest names a file's contents. Empty means whatever it holds, and nothing if it is new.
	Digest string `json:"digest,omitempty"`
	// User and Group stand in for ids that are known only once the update has made the accounts.
	User  string `json:"user,omitempty"`
	Group string `json:"group,omitempty"`
}

var plainDirectory = Entry{Info: host.Info{Kind: host.Directory, Mode: 0o755}}

// capture returns what a path holds. With contents, it makes sure that the blobs have a copy of a file's.
func (m Machine) capture(ctx context.Context, path string, contents bool) (Entry, error) {
	e, err := m.observe(ctx, path, contents)
	if err != nil || e.Digest == "" || m.Blobs.Has(ctx, e.Digest) {
		return e, err
	}
	e.Digest, err = m.Blobs.Put(func(w io.Writer) error {
		_, err := m.read(ctx, path, w)
		return err
	})
	if err != nil {
		return e, fmt.Errorf("keeping a copy of %s: %w", path, err)
	}
	return e, nil
}

func (m Machine) observe(ctx context.Context, path string, contents bool) (e Entry, err error) {
	if e.Info, err = m.Files.Stat(path); err == nil && contents && e.Kind == host.File {
		e.Digest, err = m.read(ctx, path, io.Discard)
	}
	return e, cmp.Or(err, ctx.Err())
}

func (m Machine) read(ctx context.Context, path string, w io.Writer) (digest string, err error) {
	file, err := m.Files.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return journal.Digest(ctx, io.TeeReader(file, w))
}

// CopyFile writes to w the regular file that the machine has at a path as a config spells it.
func (m Machine) CopyFile(ctx context.Context, w io.Writer, name string) error {
	final, err := (&tree{planner: &planner{Machine: m, old: &Ledger{}}}).resolve(name, false)
	if err == nil {
		_, err = m.read(ctx, final, w)
	}
	return err
}

// maxSettings is the size of the largest file that a plan looks inside. All others are only ever streamed.
const maxSettings = 8 << 20

var errTooLarge = errors.New("the file is too large to look inside")

// settings returns the contents of a file that a plan must understand.
func (m Machine) settings(ctx context.Context, digest string) ([]byte, error) {
	switch {
	case digest == emptyDigest:
		return nil, nil
	case m.Blobs.Size(digest) > maxSettings:
		return nil, errTooLarge
	}
	return m.Blobs.Read(ctx, digest)
}

// own replaces an entry's names with ids.
func (m Machine) own(ctx context.Context, e Entry) (Entry, error) {
	for id, account := range map[*uint32]host.Account{&e.UID: {Name: e.User}, &e.GID: {Group: true, Name: e.Group}} {
		if account.Name == "" {
			continue
		}
		found, exists, err := m.lookUp(ctx, account)
		if err != nil || !exists {
			return e, cmp.Or(err, fmt.Errorf("there is no %s", account))
		}
		*id = found
	}
	e.User, e.Group = "", ""
	return e, nil
}

// difference says in a few words how a path differs from an entry with ids, or returns "".
func (m Machine) difference(ctx context.Context, path string, want Entry) (string, error) {
	now, err := m.observe(ctx, path, want.Digest != "")
	switch {
	case err != nil:
		return "", err
	case want.Kind == hardlink && m.Files.Same(path, want.Target), now == want:
		return "", nil
	case now.Kind == host.Absent:
		return "is missing", nil
	case now.Kind != want.Kind:
		return "is a " + string(now.Kind), nil
	case now.Digest != want.Digest:
		return "has other contents", nil
	case now.Target != want.Target:
		return "points elsewhere", nil
	case now.Mode != want.Mode:
		return fmt.Sprintf("has mode %04o, not %04o", now.Mode, want.Mode), nil
	}
	return fmt.Sprintf("belongs to %d:%d, not %d:%d", now.UID, now.GID, want.UID, want.GID), nil
}
