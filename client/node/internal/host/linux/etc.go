package linux

import (
	"errors"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/image"
)

// lastingEtc says why a reboot would lose the machine's config.
func lastingEtc() error {
	if err := image.CheckEtc("/"); err != nil {
		return err
	}
	if kind := fileSystem("/etc"); inMemory(kind) || kind == unix.OVERLAYFS_SUPER_MAGIC && inMemory(fileSystem(upperDir("/etc"))) {
		return errors.New("this machine's /etc is in memory, so a reboot would lose its config and the daemon's unit; put /etc on a disk")
	}
	return nil
}

// fileSystem returns the magic number of a path's file system, or 0 if there is no such path.
func fileSystem(path string) uint32 {
	var volume unix.Statfs_t
	_ = unix.Statfs(path, &volume)
	return uint32(volume.Type)
}

func inMemory(kind uint32) bool { return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC }

// upperDir returns the directory that takes the writes to a path on an overlay, or "" if the kernel does not tell.
func upperDir(path string) string {
	var st unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &st)
	mounts, _ := procfs.GetMounts()
	for _, mount := range mounts {
		if uint64(mount.MountID) == st.Mnt_id {
			return mount.SuperOptions["upperdir"]
		}
	}
	return ""
}
