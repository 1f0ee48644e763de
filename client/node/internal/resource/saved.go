package resource

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	// savedDir has plain copies of the hand edits that were replaced, for savedFor and up to savedBytes in all.
	savedDir   = host.StateDir + "/saved"
	savedFor   = 90 * 24 * time.Hour
	savedBytes = 256 << 20
)

// saveEdit keeps a copy of the file at a path, unless Lockstep wrote that, has it as an original, or puts a secret there. Of a
// link it keeps the target.
func (m Machine) saveEdit(ctx context.Context, c PathChange) error {
	if c.Secret {
		return nil
	}
	now, err := m.observe(ctx, c.Path, true)
	switch {
	case err == nil && now.Kind == host.Symlink && c.Edited && now.Target == c.Before.Target:
		return m.save(c.Path, blob.Of([]byte(now.Target)).GetDigest(), func(w io.Writer) error {
			_, err := fmt.Fprintln(w, "a link to", now.Target)
			return err
		})
	case err != nil, now.Kind != host.File, now.Digest == c.After.Digest, now.Digest == EmptyDigest,
		!c.Edited && (now.Digest == c.Before.Digest || c.Before.Kind == hardlink || c.Before.FromImage):
		return err
	}
	return m.save(c.Path, now.Digest, func(w io.Writer) error {
		_, err := m.Read(ctx, c.Path, w)
		return err
	})
}

// save names a copy for its path and its contents.
func (m Machine) save(from, digest string, write func(io.Writer) error) error {
	dir, name := filepath.Join(m.Files.Root, savedDir), strings.ReplaceAll(from[1:], "/", "-")
	name = "/" + name[max(len(name)-200, 0):] + "." + digest[len(digest)-12:]
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = (&host.Files{Root: dir, Owners: own{}}).Write(name, host.Info{Mode: 0o600}, write)
	}
	if err == nil {
		err = disk.SyncDir(filepath.Dir(dir))
	}
	return about("saving the edits to "+from, err)
}

// own gives a file to the user that the daemon runs as.
type own struct{ host.RealOwners }

func (own) Assign(string, host.Owner) (host.Owner, error) {
	return host.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}, nil
}

// Saved lists the copies of hand edits that were made since a time. Of the others, it deletes those past the bounds.
func (m Machine) Saved(since time.Time) (fresh []string) {
	dir := filepath.Join(m.Files.Root, savedDir)
	entries, _ := os.ReadDir(dir) // Without it, nothing was saved.
	var files []os.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, file := range files {
		if total += file.Size(); !since.IsZero() && file.ModTime().After(since) {
			fresh = append(fresh, path.Join(savedDir, file.Name()))
		} else if total > savedBytes || time.Since(file.ModTime()) > savedFor {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
	return fresh
}
