package store

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"syscall"
)

const (
	// logSegment is the size of the files that etcd sets aside for its log. It keeps one in use and one ready.
	logSegment = 64 << 20
	// roomToStart is two of them, and as much again for a small database and the segment after.
	roomToStart = 4 * logSegment
)

var (
	// ErrDamaged means that the embedded member's files cannot be used, and that only a backup brings the store back.
	ErrDamaged = errors.New("the store is damaged")
	// ErrDiskFull means that the embedded member could not go on because its disk has no room.
	ErrDiskFull = errors.New("the store's disk is full")
)

// diagnose says why the member cannot go on, given the error at which etcd gave up.
func (m *embedded) diagnose(cause error) error {
	free := freeBytes(m.dir)
	errno, fromSystem := errors.AsType[syscall.Errno](cause)
	switch {
	// etcd does not always pass the system's error on, so a disk with no room for its log is taken for the cause too.
	case errno == syscall.ENOSPC, errno == syscall.EDQUOT, !fromSystem && free < logSegment:
		return fmt.Errorf("%w: %s has %d MiB free (%w); make %d MiB free there, and start the server again",
			ErrDiskFull, m.dir, free>>20, cause, roomToStart>>20)
	case fromSystem:
		return fmt.Errorf("the embedded etcd cannot use %s: %w; mend that, and start the server again", m.dir, cause)
	case m.serving.Load():
		return fmt.Errorf("the embedded etcd in %s has stopped: %w; start the server again", m.dir, cause)
	}
	return fmt.Errorf("%w: etcd cannot start in %s: %w", ErrDamaged, m.dir, cause)
}

// freeBytes returns the room on the disk that holds a folder or would hold it, or the largest number if unknown.
func freeBytes(dir string) int64 {
	for _, path := range []string{dir, filepath.Dir(dir)} {
		var disk syscall.Statfs_t
		if syscall.Statfs(path, &disk) == nil {
			return int64(disk.Bavail * uint64(disk.Bsize))
		}
	}
	return math.MaxInt64
}
