package packages

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// file is what is at a configuration file's path. The zero value is nothing.
type file struct {
	// Hash is the SHA-256 of a regular file, and names the copy of its contents.
	Hash string      `json:"hash,omitempty"`
	Link string      `json:"link,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	UID  int         `json:"uid,omitempty"`
	GID  int         `json:"gid,omitempty"`
	// Other is anything else, such as a directory. It is left alone.
	Other bool `json:"other,omitempty"`
}

func examine(path string) (f file, contents []byte, err error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return f, nil, nil
	case err != nil:
		return f, nil, err
	case info.Mode()&fs.ModeSymlink != 0:
		f.Link, err = os.Readlink(path)
		return f, nil, err
	case !info.Mode().IsRegular():
		return file{Other: true}, nil, nil
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		f.UID, f.GID = int(owner.Uid), int(owner.Gid)
	}
	contents, err = os.ReadFile(path)
	f.Hash, f.Mode = fmt.Sprintf("%x", sha256.Sum256(contents)), info.Mode()
	return f, contents, err
}

// keep examines a path, and keeps a copy of its contents.
func (s *state) keep(path string) (file, error) {
	f, contents, err := examine(path)
	if err != nil || f.Hash == "" {
		return f, err
	}
	if _, err := os.Stat(s.path(f.Hash)); err == nil {
		return f, nil
	}
	return f, disk.Write(s.path(f.Hash), contents, 0o600)
}

func (s *state) paths(name string) []string {
	return slices.Concat(s.Saved[name].Paths, s.Saved[name].Leftovers)
}

// noteBefore keeps a package's configuration files as they are before its change. Those with a secret are the update's to put back.
func (s *state) noteBefore(name string) (err error) {
	for _, path := range s.paths(name) {
		if delete(s.Left, path); slices.Contains(s.secret, path) {
			continue
		}
		if s.Before[path], err = s.keep(path); err != nil {
			return err
		}
	}
	return nil
}

// leftScript has the job copy the configuration files as it leaves them. The daemon may come back only after someone's edit.
func (s *state) leftScript(names []string) string {
	var paths []string
	for _, name := range names {
		paths = append(paths, s.paths(name)...)
	}
	return fmt.Sprintf(`(
set -e; cd /; left=%s; rm -rf "$left" "$left.new"; mkdir "$left.new"
printf '%%s\0' %s >"$left.new/.paths"
xargs -0 sh -c 'for path; do if [ -f "$path" ] || [ -h "$path" ]; then printf ".%%s\0" "$path"; fi; done' sh <"$left.new/.paths" |
  xargs -0r cp -P --preserve=mode,ownership --parents -t "$left.new"
sync -f "$left.new"; mv "$left.new" "$left"
) >/dev/null 2>&1`, job.Command(s.path("left")), job.Command(paths...))
}

// noteLeft takes in the job's copies, if it made any.
func (s *state) noteLeft() error {
	paths, err := disk.ReadText(s.path("left/.paths"))
	if err != nil || paths == "" {
		return err
	}
	for path := range strings.FieldsFuncSeq(paths, func(r rune) bool { return r == 0 }) {
		if s.Left[path], _, err = examine(s.path("left") + path); err != nil {
			return err
		}
	}
	if err := s.save(); err != nil {
		return err
	}
	return os.RemoveAll(s.path("left"))
}

// noteWanted decides what a rollback makes of a package's configuration files: what they were before, unless someone has
// changed them since. shipped has, by path, the hashes of the package's own versions.
func (s *state) noteWanted(name string, shipped map[string][]string) error {
	for _, path := range s.paths(name) {
		now, err := s.keep(path)
		if err != nil {
			return err
		}
		// Work that was cut short may have left any of these.
		passing := now == file{} || slices.Contains(shipped[path], now.Hash) || slices.Contains(s.Saved[name].Leftovers, path)
		left, known := s.Left[path]
		switch {
		case s.Stages[name] == undoing && (passing || known && now == left):
		case s.Stages[name] != undoing && !slices.Contains(s.secret, path) && (known && now == left || !known && passing):
			s.Wanted[path] = s.Before[path]
		default:
			s.Wanted[path] = now
		}
	}
	return nil
}

// restore gives a package's configuration files what noteWanted decided. It labels those too that are right already, since a try
// that was cut short may have written them.
func (s *state) restore(ctx context.Context, name string) error {
	for _, path := range s.paths(name) {
		now, _, err := examine(path)
		if err != nil {
			return err
		}
		if wanted, decided := s.Wanted[path]; decided && now != wanted && !now.Other && !wanted.Other {
			if err := s.put(ctx, path, wanted); err != nil {
				return fmt.Errorf("putting %s back: %w", path, err)
			}
		}
	}
	return tool.Relabel(ctx, s.paths(name)...)
}

func (s *state) put(ctx context.Context, path string, f file) error {
	dir, temporary := filepath.Dir(path), path+".lockstep-new"
	if f == (file{}) {
		return errors.Join(os.Remove(path), disk.SyncDir(dir))
	}
	if err := errors.Join(makeDir(ctx, dir), os.RemoveAll(temporary)); err != nil {
		return err
	}
	if err := s.create(temporary, f); err != nil {
		return errors.Join(err, os.RemoveAll(temporary))
	}
	return errors.Join(os.Rename(temporary, path), disk.SyncDir(dir))
}

// makeDir is os.MkdirAll with a label for each directory that it makes.
func makeDir(ctx context.Context, dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(makeDir(ctx, filepath.Dir(dir)), os.Mkdir(dir, 0o755), tool.Relabel(ctx, dir))
}

func (s *state) create(path string, f file) error {
	if f.Link != "" {
		return os.Symlink(f.Link, path)
	}
	contents, err := os.ReadFile(s.path(f.Hash))
	if err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(contents)
	return errors.Join(err, out.Chown(f.UID, f.GID), out.Chmod(f.Mode), out.Sync(), out.Close())
}
