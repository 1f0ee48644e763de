package resource

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	// savedDir has plain copies of the hand edits that were replaced, for savedFor and up to savedBytes in all.
	savedDir   = host.StateDir + "/saved"
	savedFor   = 90 * 24 * time.Hour
	savedBytes = 256 << 20
)

// saveEdit keeps a copy of the file at a path, unless Lockstep wrote that or has it as an original. The copy is named for the
// path and for the time of the edit.
func (m Machine) saveEdit(ctx context.Context, c PathChange) error {
	now, err := m.observe(ctx, c.Path, true)
	if err != nil || now.Kind != host.File || now.Digest == c.After.Digest || now.Digest == EmptyDigest ||
		!c.Edited && (now.Digest == c.Before.Digest || c.Before.Kind == hardlink || c.Before.FromImage) {
		return err
	}
	from, err := m.Files.Open(c.Path)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	info, err := from.Stat()
	dir, name := filepath.Join(m.Files.Root, savedDir), strings.ReplaceAll(c.Path[1:], "/", "-")
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		name = name[max(len(name)-200, 0):] + info.ModTime().UTC().Format(".20060102T150405.000Z")
		err = (&host.Files{Root: dir, Owners: own{}}).Write("/"+name, host.Info{Mode: 0o600}, func(w io.Writer) error {
			_, err := m.Read(ctx, c.Path, w)
			return err
		})
	}
	if err == nil {
		err = disk.SyncDir(filepath.Dir(dir))
	}
	return about("saving the edits to "+c.Path, err)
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
