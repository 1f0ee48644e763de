package pathwatch

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// notifying are the file systems that change only through this kernel's own calls, so that inotify tells of every change. It does
// not on NFS, FUSE, /proc or /sys.
var notifying = []string{
	"bcachefs", "btrfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "rootfs", "squashfs", "tmpfs", "vfat", "xfs", "zfs",
}

// mounts follows the mounts in and above a root. inotify tells nothing when a mount hides a watched inode.
type mounts struct {
	// fd is not an os.File, because Go's poller would take the notice of a change for itself.
	fd   int
	root string
	// table has each mount, and where it is under the root. A mount above the root is at "/". It is nil if it could not be read.
	table map[mountinfo.Info]string
	// silent says of each of those places whether a mount there is not one of the notifying kinds.
	silent map[string]bool
}

func openMounts(root string) (*mounts, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	m := &mounts{fd: fd, root: strings.TrimSuffix(root, "/")}
	m.read()
	return m, nil
}

func (m *mounts) close() { _ = unix.Close(m.fd) }

func (m *mounts) read() {
	m.table, m.silent = nil, nil
	all, err := mountinfo.GetMounts(nil)
	if err != nil {
		return
	}
	m.table, m.silent = map[mountinfo.Info]string{}, map[string]bool{}
	for _, mount := range all {
		var at string
		switch {
		case mount.Mountpoint == "/", host.Within(m.root, mount.Mountpoint):
			at = "/"
		case host.Within(mount.Mountpoint, m.root):
			at = strings.TrimPrefix(mount.Mountpoint, m.root)
		default:
			continue
		}
		m.table[*mount] = at
		m.silent[at] = m.silent[at] || !slices.Contains(notifying, mount.FSType)
	}
}

// silentAt says whether a file system begins at a path, and may change with no event. So it is with a root of an unknown kind.
func (m *mounts) silentAt(p string) bool {
	silent, known := m.silent[p]
	return silent || p == "/" && !known
}

// changed returns the paths at which a mount has come, gone or changed since the last call.
func (m *mounts) changed() (paths []string) {
	notices, err := unix.Poll([]unix.PollFd{{Fd: int32(m.fd), Events: unix.POLLPRI}}, 0)
	if err == nil && notices == 0 && m.table != nil {
		return nil
	}
	before := m.table
	m.read()
	for mount, at := range before {
		if _, still := m.table[mount]; !still {
			paths = append(paths, at)
		}
	}
	for mount, at := range m.table {
		if _, old := before[mount]; !old {
			paths = append(paths, at)
		}
	}
	return paths
}
