package host

import (
	"cmp"
	"errors"
	"io"
	"net/url"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrChanged means that someone wrote to a file while it was being edited.
var ErrChanged = errors.New("it changed meanwhile")

// NoRoom says whether an error comes of a full disk or quota.
func NoRoom(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func xattrsWithLabel(fd int) (Xattrs, error) {
	const name = "security.selinux"
	xattrs, err := getXattrs(fd)
	label := make([]byte, 4096)
	if size, err := unix.Fgetxattr(fd, name, label); err == nil {
		xattrs += Xattrs("&" + url.Values{name: {string(label[:size])}}.Encode())
	}
	return cmp.Or(xattrs, NoXattrs), err
}

// Edit replaces the text that a file was seen to hold, and keeps its mode, owner, extended attributes and label. On a full disk, and
// at a mount point, it writes in place.
func (f *Files) Edit(p, old, text string) error {
	file, err := f.Open(p)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// All comes from this one descriptor, so that no user can have one file's text given another's owner.
	var st unix.Stat_t
	fd := int(file.Fd())
	xattrs, err := xattrsWithLabel(fd)
	if err := errors.Join(err, unix.Fstat(fd, &st)); err != nil {
		return &os.PathError{Op: "examine", Path: p, Err: err}
	}
	unchanged := func() error {
		now, err := io.ReadAll(io.NewSectionReader(file, 0, int64(len(old))+1))
		if inode, _ := f.Inode(p); err == nil && (string(now) != old || inode != st.Ino) {
			return ErrChanged
		}
		return err
	}
	info := Info{Mode: st.Mode & 0o7777, Owner: f.Owners.Apparent(p, Owner{st.Uid, st.Gid}), Xattrs: xattrs}
	err = f.Write(p, info, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return errors.Join(err, unchanged())
	})
	if !NoRoom(err) && !errors.Is(err, unix.EBUSY) || unchanged() != nil {
		return err
	}
	return f.in("write", p, func(dir int, name string) error { return overwrite(dir, name, st, text) })
}

// overwrite gives the file that was examined a new text, in the blocks that it has.
func overwrite(dir int, name string, was unix.Stat_t, text string) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer func() { _ = file.Close() }()
	var now, above unix.Stat_t
	switch err := errors.Join(unix.Fstat(fd, &now), unix.Fstat(dir, &above)); {
	case err != nil:
		return err
	case now.Dev != was.Dev || now.Ino != was.Ino:
		return ErrChanged
	case now.Nlink > 1 && above.Uid != 0 && above.Uid != now.Uid:
		return errors.New("there is no room to replace it, and it may be a hard link to someone else's file")
	}
	// Empty lines cover the old text's end, so that a kill before the truncation leaves no part of a line there.
	if _, err := file.WriteString(text + strings.Repeat("\n", max(int(now.Size)-len(text), 0))); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(text))), file.Sync())
}
