package host

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"
)

// Room is the file system that a path is on, or would be.
type Room struct {
	Device uint64
	// Mount tells two mounts of one file system apart. No hard link or rename crosses them.
	Mount uint64
	// FAT means that it has no links and no owners.
	FAT bool
	// Free is in bytes, and counts the blocks that are reserved for root.
	Free uint64
	// Full means that it has no inode left.
	Full bool
	// Obstacle says why the path cannot be changed, or is empty.
	Obstacle string
}

// SameMount says whether a hard link or a rename can lead from one room to the other.
func (r Room) SameMount(other Room) bool { return r.Device == other.Device && r.Mount == other.Mount }

// Room examines the place of a path that is to be replaced, or else only to have its mode and owner set.
func (f *Files) Room(p string, replace bool) (room Room, err error) {
	const fixed = unix.STATX_ATTR_IMMUTABLE | unix.STATX_ATTR_APPEND
	err = f.in("examine", p, func(dir int, name string) error {
		var fs unix.Statfs_t
		var above, self unix.Statx_t
		if err := errors.Join(unix.Fstatfs(dir, &fs), unix.Statx(dir, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &above)); err != nil {
			return err
		}
		there := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, 0, &self) == nil
		mounted := there && self.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
		room = Room{
			Device: unix.Mkdev(above.Dev_major, above.Dev_minor), Mount: above.Mnt_id, FAT: fs.Type == unix.MSDOS_SUPER_MAGIC,
			Free: fs.Bfree * uint64(fs.Bsize), Full: fs.Files > 0 && fs.Ffree == 0,
		}
		if fs.Blocks == 0 { // It keeps no count, as ramfs does not.
			room.Free = 1 << 62
		}
		switch {
		case there && self.Attributes&fixed != 0:
			room.Obstacle = p + " is immutable"
		case mounted && replace:
			room.Obstacle = p + " is a mount point"
		case mounted:
		case fs.Flags&unix.ST_RDONLY != 0:
			room.Obstacle = path.Dir(p) + " is on a read-only file system"
		case (replace || !there) && above.Attributes&fixed != 0:
			room.Obstacle = path.Dir(p) + " is immutable"
		}
		return nil
	})
	if missing(err) && path.Dir(p) != "/" {
		return f.Room(path.Dir(p), true)
	}
	return room, err
}
