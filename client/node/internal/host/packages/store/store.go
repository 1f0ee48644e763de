// Package store keeps, for root alone, the archives and the saved state that package transactions need.
package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Store is a directory, which is made when it is first needed.
type Store string

// Path returns the place of something in the store.
func (s Store) Path(names ...string) string {
	return filepath.Join(append([]string{string(s)}, names...)...)
}

// Saved returns the directory that has what is kept for one transaction.
func (s Store) Saved(name string) string { return s.Path("saved", filepath.Base("/"+name)) }

// Scratch returns an empty directory that is the caller's alone, in any process, until done is called.
func (s Store) Scratch(ctx context.Context, name string) (dir string, done func(), err error) {
	unlock, err := Lock(ctx, s.Path(name+".lock"))
	if err != nil {
		return "", nil, err
	}
	dir = s.Path(name)
	done = func() {
		_ = os.RemoveAll(dir) // The next caller tries again.
		unlock()
	}
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		done()
		return "", nil, err
	}
	return dir, done, nil
}

// LockArchives is for all who add archives or delete them.
func (s Store) LockArchives(ctx context.Context) (unlock func(), err error) {
	return Lock(ctx, s.Path("archives.lock"))
}

// Lock waits for one of Lockstep's own lock files.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	defer progress.Awaiting(ctx)()
	for {
		if unlock, err := disk.Lock(path); !errors.Is(err, disk.ErrLocked) {
			return unlock, err
		}
		if !backoff.Sleep(ctx, 50*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// Reserved is how many bytes the ballast holds.
func (s Store) Reserved() int64 {
	info, err := os.Stat(s.Path("ballast"))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Reserve makes the ballast at least so large. A file system that cannot reserve room goes without.
func (s Store) Reserve(size int64) error {
	file, err := os.OpenFile(s.Path("ballast"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err = unix.Fallocate(int(file.Fd()), 0, 0, size); errors.Is(err, unix.EOPNOTSUPP) {
		err = nil
	}
	return errors.Join(err, file.Close())
}

// Release gives the ballast's room back.
func (s Store) Release() error { return os.RemoveAll(s.Path("ballast")) }

// Keep deletes all but some archives and some transactions' saved state.
func (s Store) Keep(archives, saved []string) error {
	var files []string
	for _, name := range archives {
		files = append(files, filepath.Base(s.about(name)))
		if a, err := s.Archive(name); err == nil {
			files = append(files, a.File)
		}
	}
	err := errors.Join(keepIn(s.Path("archives"), files), keepIn(s.Path("saved"), saved))
	if len(saved) == 0 {
		err = errors.Join(err, s.Release())
	}
	return err
}

func keepIn(dir string, names []string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !slices.Contains(names, entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
