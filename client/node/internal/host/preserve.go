package host

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// UndoDir is the name of the directories that hold what an update has replaced or removed, as the very same inodes. To put
// those back takes no free block. Room that is merely freed would go to whatever filled the disk.
const UndoDir = ".lockstep-undo"

// Preserved returns the name under which a path's former inode is kept: in the daemon's own directory if that is on the same
// mount, or else at the top of the mount. It returns "" if there is no safe place.
func (f *Files) Preserved(p string) string {
	home, err := f.Room(p, false)
	var places []string
	for dir := p; err == nil && dir != "/"; {
		dir = path.Dir(dir)
		places = append(places, dir)
	}
	for _, dir := range slices.Backward(append(places, StateDir)) {
		undo := path.Join(dir, UndoDir)
		if room, err := f.Room(undo, true); err != nil || room.Obstacle != "" || !room.SameMount(home) {
			continue
		}
		if info, _ := f.Stat(dir); dir == "/" || info.Kind == Directory && info.RootsAlone() {
			return fmt.Sprintf("%s/%x", undo, sha256.Sum256([]byte(p)))
		} else if dir != StateDir {
			break
		}
	}
	return ""
}

// Preserve keeps what a path holds, unless something is kept for it already. A file or a link stays in place, and a directory,
// which must be empty, is moved. Where the file system cannot do that, nothing is kept.
func (f *Files) Preserve(p string) error {
	kept := f.Preserved(p)
	info, err := f.Stat(p)
	if earlier, _ := f.Stat(kept); err != nil || kept == "" || info.Kind == Absent || earlier.Kind != Absent {
		return err
	}
	if undo, _ := f.Stat(path.Dir(kept)); undo.Kind == Absent {
		err = f.Mkdir(path.Dir(kept), Info{Mode: 0o700})
	}
	if err == nil && info.Kind == Directory {
		err = f.rename(p, kept)
	} else if err == nil {
		err = f.Hardlink(kept, p)
	}
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return err
	}
	return nil
}

// PutBack moves what was preserved to its path again, if anything was.
func (f *Files) PutBack(p string) error {
	kept := f.Preserved(p)
	if info, _ := f.Stat(kept); info.Kind == Absent {
		return nil
	}
	if err := f.rename(kept, p); err != nil {
		return err
	}
	return f.Remove(kept) // A rename of one hard link onto another of the same file leaves both.
}

// Release removes all that is preserved on the mounts of some paths, as far as it can.
func (f *Files) Release(paths []string) {
	dirs := map[string]bool{}
	for _, p := range paths {
		if kept := f.Preserved(p); kept != "" {
			dirs[path.Dir(kept)] = true
		}
	}
	for dir := range dirs {
		names, _ := f.List(dir)
		for _, name := range append(names, "") {
			_ = f.Remove(path.Join(dir, name))
		}
	}
}

func (f *Files) rename(from, to string) error {
	return f.in("rename", from, func(fromDir int, fromName string) error {
		return f.in("to", to, func(toDir int, toName string) error {
			if err := unix.Renameat(fromDir, fromName, toDir, toName); err != nil {
				return err
			}
			return errors.Join(unix.Fsync(toDir), unix.Fsync(fromDir))
		})
	})
}
