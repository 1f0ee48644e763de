package host

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Kind is what a path holds.
type Kind string

// The kinds. The zero Kind is nothing.
const (
	Absent    Kind = ""
	File      Kind = "file"
	Directory Kind = "directory"
	Symlink   Kind = "symlink"
	// Special is a device, a socket or a pipe.
	Special Kind = "special"
)

// Owner is a user and a group.
type Owner struct {
	UID uint32 `json:"uid,omitempty"`
	GID uint32 `json:"gid,omitempty"`
}

// Info is what a path holds, short of a file's contents.
type Info struct {
	Kind Kind `json:"kind,omitempty"`
	// Mode is the permission bits. A symbolic link has none.
	Mode uint32 `json:"mode,omitempty"`
	Owner
	// Target is where a symbolic link points.
	Target string `json:"target,omitempty"`
	// Xattrs are set by a write, unless they are empty. Stat does not read them.
	Xattrs Xattrs `json:"xattrs,omitempty"`
}

// RootsAlone says whether only root can change what has this owner and mode.
func (i Info) RootsAlone() bool {
	return i.UID == 0 && i.Mode&0o002 == 0 && (i.Mode&0o020 == 0 || i.GID == 0)
}

// Within says whether p is dir or below it. Nothing is within "/": as a home, that stands for having none.
func Within(p, dir string) bool { return p == dir || strings.HasPrefix(p, dir+"/") }

// Owners lets a stand-in keep track of owners that the process is not allowed to give.
type Owners interface {
	// Assign notes a path's owner, and returns the one to really give it.
	Assign(path string, owner Owner) (Owner, error)
	// Apparent returns the owner that a path is taken to have.
	Apparent(path string, actual Owner) Owner
}

// RealOwners is Owners for a process that may give any.
type RealOwners struct{}

// Assign implements Owners.
func (RealOwners) Assign(_ string, owner Owner) (Owner, error) { return owner, nil }

// Apparent implements Owners.
func (RealOwners) Apparent(_ string, actual Owner) Owner { return actual }

// Files is the file tree under a root. Its paths are clean and absolute. It follows no symbolic link at all, in any
// component, so nothing that a user does to a directory in the meantime can lead it elsewhere.
type Files struct {
	Root   string
	Owners Owners
	// Stop ends every wait for a file system when it is closed. It may be nil.
	Stop <-chan struct{}
	// Background is for work beside the updater. It waits only briefly for a file system, and does not feed the watchdog.
	Background bool
	// KeyFilter is for the files of SSH keys, and may be nil. Use it through Keys.
	KeyFilter KeyFilter

	// hung holds the paths at which a walk is stuck.
	hung sync.Map
}

// missing says whether an error means that a path, or a directory on the way to it, is not there.
func missing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

func (f *Files) stat(p string) (st unix.Stat_t, target string, err error) {
	err = f.in("examine", p, func(dir int, name string) error {
		if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil || st.Mode&unix.S_IFMT != unix.S_IFLNK {
			return err
		}
		buf := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, name, buf)
		target = string(buf[:max(n, 0)])
		return err
	})
	return st, target, err
}

// Stat says what a path holds. Below something that is not a directory, it holds nothing.
func (f *Files) Stat(p string) (Info, error) {
	st, target, err := f.stat(p)
	if missing(err) {
		return Info{}, nil
	} else if err != nil {
		return Info{}, err
	}
	info := Info{Kind: Special, Mode: st.Mode & 0o7777, Owner: f.Owners.Apparent(p, Owner{st.Uid, st.Gid})}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Kind = File
	case unix.S_IFDIR:
		info.Kind = Directory
	case unix.S_IFLNK:
		info.Kind, info.Mode, info.Target = Symlink, 0, target
	}
	return info, nil
}

// Stamp changes whenever a path's contents, mode or owner do. It is zero if the path cannot be examined.
type Stamp struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

// Stamp returns a path's stamp, and whether that can be relied on: two changes in one tick of the clock share one.
func (f *Files) Stamp(p string) (stamp Stamp, settled bool) {
	st, _, err := f.stat(p)
	if err != nil {
		return Stamp{}, false
	}
	return Stamp{st.Dev, st.Ino, st.Size, st.Ctim}, time.Since(time.Unix(st.Ctim.Unix())).Abs() > 2*time.Second
}

// Inode returns the number of a path's inode, and how many names that has. Both are 0 if the path cannot be examined.
func (f *Files) Inode(p string) (number uint64, names int) {
	st, _, _ := f.stat(p)
	return st.Ino, int(st.Nlink)
}

// Same says whether two paths are hard links to one file.
func (f *Files) Same(a, b string) bool {
	first, _, err1 := f.stat(a)
	second, _, err2 := f.stat(b)
	return err1 == nil && err2 == nil && first.Dev == second.Dev && first.Ino == second.Ino
}

// Open opens a regular file or a directory for reading.
func (f *Files) Open(p string) (file *os.File, err error) {
	err = f.in("open", p, func(dir int, name string) error {
		// Without O_NONBLOCK, a pipe put in a file's place would hold the daemon for ever.
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		file = os.NewFile(uintptr(fd), p)
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() && !info.IsDir() {
			_ = file.Close()
			return errors.New("not a regular file or a directory")
		}
		return nil
	})
	return file, err
}

// Read returns a regular file's contents, and none for anything else.
func (f *Files) Read(p string) ([]byte, error) {
	if info, err := f.Stat(p); err != nil || info.Kind != File {
		return nil, err
	}
	file, err := f.Open(p)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}

// List returns the names in a directory, and none if it is not there.
func (f *Files) List(p string) ([]string, error) {
	dir, err := f.Open(p)
	if missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return dir.Readdirnames(-1)
}
