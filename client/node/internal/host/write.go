package host

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// ScratchPrefix begins the names under which a path's next state is made. They are hidden, so that programs which read
// a whole directory pass over them, and end at random, so that no user can put something in the way.
const ScratchPrefix = ".lockstep-new-"

// replace makes something under a scratch name and renames it to p, durably.
func (f *Files) replace(op, p string, create func(dir int, scratch string) error) error {
	return f.in(op, p, func(dir int, name string) error {
		scratch := ScratchPrefix + rand.Text()
		// It is also left after a rename of one hard link onto another of the same file.
		defer func() { _ = unix.Unlinkat(dir, scratch, 0) }()
		if err := create(dir, scratch); err != nil {
			return err
		}
		if err := unix.Renameat(dir, scratch, dir, name); err != nil {
			return err
		}
		return unix.Fsync(dir)
	})
}

// Tidy removes, as far as it can, what writes that were cut short left in the directory that holds p.
func (f *Files) Tidy(p string) {
	_ = f.in("tidy beside", p, func(dir int, _ string) error {
		fd, err := unix.Openat(dir, ".", dirFlags, 0)
		if err != nil {
			return err
		}
		listing := os.NewFile(uintptr(fd), p)
		names, err := listing.Readdirnames(-1)
		for _, name := range names {
			if strings.HasPrefix(name, ScratchPrefix) {
				_ = unix.Unlinkat(dir, name, 0)
			}
		}
		return errors.Join(err, listing.Close())
	})
}

// SetAside renames p to p.lockstep-<random>, where it is in no one's way and nothing in it is lost.
func (f *Files) SetAside(p string) error {
	return f.in("set aside", p, func(dir int, name string) error {
		return unix.Renameat(dir, name, dir, name[:min(len(name), 200)]+".lockstep-"+strings.ToLower(rand.Text()[:8]))
	})
}

// Write puts a regular file at p, in place of whatever file or link is there. No reader sees part of it.
func (f *Files) Write(p string, info Info, fill func(io.Writer) error) error {
	return f.replace("write", p, func(dir int, scratch string) error {
		fd, err := unix.Openat(dir, scratch, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), p)
		carryLabel(dir, path.Base(p), fd)
		if err = fill(disk.Paced(file)); err == nil {
			err = f.attribute(fd, p, info)
		}
		return errors.Join(err, file.Close())
	})
}

// attribute sets the owner first, since a change of owner clears the set-id bits and capabilities. The mode comes last, since
// it sets an ACL's mask.
func (f *Files) attribute(fd int, p string, info Info) error {
	owner, err := f.Owners.Assign(p, info.Owner)
	if err != nil {
		return err
	}
	if err := unix.Fchown(fd, int(owner.UID), int(owner.GID)); err != nil {
		return err
	}
	if err := setXattrs(fd, info.Xattrs); err != nil {
		return err
	}
	if err := unix.Fchmod(fd, info.Mode); err != nil {
		return err
	}
	return unix.Fsync(fd)
}

// SetAttributes changes a file or a directory in place. A file with several names must have the inode that the caller has
// vetted: its other name could be anywhere, and a user could have made this one.
func (f *Files) SetAttributes(p string, info Info, vetted uint64) error {
	file, err := f.Open(p)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var st unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &st)
	switch regular := st.Mode&unix.S_IFMT == unix.S_IFREG; {
	case regular && info.Kind == Directory:
		err = unix.ENOTDIR
	case regular && st.Nlink > 1 && st.Ino != vetted:
		err = errors.New("it has other hard links, which would change too")
	}
	if err == nil && info.Xattrs == "" {
		info.Xattrs, err = getXattrs(int(file.Fd()))
	}
	if err == nil {
		err = f.attribute(int(file.Fd()), p, info)
	}
	if err != nil {
		return &os.PathError{Op: "set the mode and owner of", Path: p, Err: err}
	}
	return nil
}

// Mkdir makes a directory if there is none, and sets its mode and owner.
func (f *Files) Mkdir(p string, info Info) error {
	err := f.in("make directory", p, func(dir int, name string) error {
		if err := unix.Mkdirat(dir, name, info.Mode&0o755|0o700); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
		return unix.Fsync(dir)
	})
	if err != nil {
		return err
	}
	info.Kind = Directory // A user may have put a file there.
	return f.SetAttributes(p, info, 0)
}

// Symlink puts a symbolic link at p, in place of whatever file or link is there.
func (f *Files) Symlink(p string, info Info) error {
	return f.replace("link", p, func(dir int, scratch string) error {
		owner, err := f.Owners.Assign(p, info.Owner)
		if err != nil {
			return err
		}
		if err := unix.Symlinkat(info.Target, dir, scratch); err != nil {
			return err
		}
		return unix.Fchownat(dir, scratch, int(owner.UID), int(owner.GID), unix.AT_SYMLINK_NOFOLLOW)
	})
}

// Hardlink makes p another name of target, in place of whatever file or link is there.
func (f *Files) Hardlink(p, target string) error {
	return f.replace("link", p, func(dir int, scratch string) error {
		return f.in("to", target, func(targetDir int, name string) error { return unix.Linkat(targetDir, name, dir, scratch, 0) })
	})
}

// ErrNotEmpty is what Remove returns for a directory with something in it.
var ErrNotEmpty = unix.ENOTEMPTY

// Remove removes a file, a link or an empty directory, if it is there.
func (f *Files) Remove(p string) error {
	err := f.in("remove", p, func(dir int, name string) error {
		err := unix.Unlinkat(dir, name, 0)
		if errors.Is(err, unix.EISDIR) {
			err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		}
		if err != nil {
			return err
		}
		return unix.Fsync(dir)
	})
	if err == nil || missing(err) {
		_, err = f.Owners.Assign(p, Owner{})
	}
	return err
}
