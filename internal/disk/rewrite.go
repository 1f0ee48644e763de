package disk

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// reserve is how much a rewritten file can grow on a full disk, at the least.
	reserve = 32 << 10
	// noCopyOnWrite is FS_NOCOW_FL. Without it, Btrfs takes new blocks for every write.
	noCopyOnWrite = 0x00800000
)

// Rewrite is Write for a private JSON file that must be writable on a full disk. The file has a twin, and both are padded
// with spaces. The twin is overwritten in place, and then the two swap names.
func Rewrite(path string, data []byte) error {
	twin := path + ".next"
	size, err := overwrite(twin, data)
	if err != nil {
		return err
	}
	if unix.Renameat2(unix.AT_FDCWD, twin, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) != nil {
		// It is the first write, or the file system cannot swap names.
		if err := os.Rename(twin, path); err != nil {
			return err
		}
	}
	if err := SyncDir(filepath.Dir(path)); err != nil {
		return err
	}
	if info, err := os.Stat(twin); err != nil || info.Size() < size {
		_, _ = overwrite(twin, data) // This only takes the room that the next write needs.
	}
	return nil
}

func overwrite(path string, data []byte) (size int64, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	defer lock(file, unix.LOCK_EX)()
	had, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	if had == 0 {
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, noCopyOnWrite) // Other file systems refuse it.
	}
	needed := max(int(had), len(data))
	wanted := max(needed, (len(data)/reserve+2)*reserve)
	n, err := unix.Pwrite(int(file.Fd()), append(bytes.Clone(data), bytes.Repeat([]byte(" "), wanted-len(data))...), 0)
	if n < needed {
		if err == nil {
			err = unix.ENOSPC
		}
		return 0, &os.PathError{Op: "write", Path: path, Err: err}
	}
	return int64(n), file.Sync()
}

// ReadRewritten reads a file that another process may be rewriting.
func ReadRewritten(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	unlock := lock(file, unix.LOCK_SH)
	data, err := io.ReadAll(file)
	unlock()
	return data, errors.Join(err, file.Close())
}

// lock keeps a reader that opened the file before a swap from seeing half of the next write.
func lock(file *os.File, how int) (unlock func()) {
	_ = unix.Flock(int(file.Fd()), how)
	return func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }
}
