package host

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Xattrs are a path's extended attributes, ACLs and capabilities among them, spelt as a URL's query so that they can be
// compared and stored as text.
type Xattrs string

// NoXattrs makes a write remove all. The empty value leaves them to the file system.
const NoXattrs Xattrs = "&"

const (
	accessACL    = "system.posix_acl_access"
	selinuxLabel = "security.selinux"
)

// derived are the attributes that the kernel or the SELinux policy works out for each file.
var derived = []string{selinuxLabel, "security.ima", "security.evm"}

// Xattrs returns those of a file or a directory.
func (f *Files) Xattrs(p string) (Xattrs, error) {
	file, err := f.Open(p)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return getXattrs(int(file.Fd()))
}

func getXattrs(fd int) (Xattrs, error) {
	size, err := unix.Flistxattr(fd, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return "", nil
	}
	buf, all := make([]byte, 64<<10), url.Values{} // The kernel allows no list or value that is larger.
	if size, err = unix.Flistxattr(fd, buf); err != nil {
		return "", err
	}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if name == "" || slices.Contains(derived, name) {
			continue
		}
		if size, err = unix.Fgetxattr(fd, name, buf); err != nil {
			return "", err
		}
		if name == accessACL {
			blankMode(buf[:size])
		}
		all.Set(name, string(buf[:size]))
	}
	return Xattrs(all.Encode()), nil
}

// carryLabel gives a new file the SELinux label of the one that it is to replace, if that has one. Files are relabelled only once
// all are written, and until then a confined service must be able to read just what it could before.
func carryLabel(dir int, name string, fd int) {
	label := make([]byte, 1024)
	var st unix.Stat_t
	size, err := unix.Lgetxattr(fmt.Sprintf("/proc/self/fd/%d/%s", dir, name), selinuxLabel, label)
	if err == nil && unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
		_ = unix.Fsetxattr(fd, selinuxLabel, label[:size], 0) // The policy has the last word in any case.
	}
}

// blankMode clears the entries of an ACL that only repeat the file's mode, so that a change of mode is no change of the ACL.
func blankMode(acl []byte) {
	const header, entry, owner, mask, others = 4, 8, 0x01, 0x10, 0x20
	for i := header; i+entry <= len(acl); i += entry {
		if tag := binary.LittleEndian.Uint16(acl[i:]); tag == owner || tag == mask || tag == others {
			clear(acl[i+2 : i+4])
		}
	}
}

// setXattrs must be followed by setting the mode.
func setXattrs(fd int, xattrs Xattrs) error {
	if xattrs == "" {
		return nil
	}
	present, err := getXattrs(fd)
	now, _ := url.ParseQuery(string(present)) // Both were made by getXattrs.
	want, _ := url.ParseQuery(string(xattrs))
	for name := range now {
		if err == nil && !want.Has(name) {
			err = unix.Fremovexattr(fd, name)
		}
	}
	// "user." goes before "system.", since a blank ACL takes from the owner the right to set it.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(want))) {
		if err == nil && !slices.Equal(now[name], want[name]) {
			err = unix.Fsetxattr(fd, name, []byte(want.Get(name)), 0)
		}
	}
	return err
}
