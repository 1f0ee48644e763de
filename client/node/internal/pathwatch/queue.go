package pathwatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

var errNoWatches = errors.New("there are too few inotify watches; raise fs.inotify.max_user_watches to twice the number of paths")

// heldWatches counts the watches of all the watchers in this process.
var heldWatches atomic.Int64

// maxReads bounds one drain, so that events which come as fast as they are read cannot hold the caller.
const maxReads = 256

// queue is an inotify instance. Its events wait in the kernel until they are asked for.
type queue struct {
	fd int
	// maxWatches bounds heldWatches. It is half of the user's limit, which systemd and every other program that runs as root share.
	maxWatches int64
	buffer     [16 << 10]byte
}

func openQueue() (*queue, error) {
	limit, err := watchLimit()
	if err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("starting inotify, which fs.inotify.max_user_instances limits: %w", err)
	}
	return &queue{fd: fd, maxWatches: int64(limit / 2)}, nil
}

func watchLimit() (int, error) {
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

func (q *queue) close() { _ = unix.Close(q.fd) }

func (q *queue) remove(watch int) {
	_, _ = unix.InotifyRmWatch(q.fd, uint32(watch)) // The kernel may have ended it already.
}

// drain passes on each event that waits, with the name that it is about if that is in a watched directory. It returns false if
// an event may have been left out.
func (q *queue) drain(event func(watch int, name []byte)) (complete bool) {
	complete = true
	for range maxReads {
		n, err := unix.Read(q.fd, q.buffer[:])
		if err != nil {
			return complete && errors.Is(err, unix.EAGAIN)
		}
		for rest := q.buffer[:n]; len(rest) > 0; {
			// This is struct inotify_event: the watch, the mask, a cookie, and the length of the padded name that follows.
			watch, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			if mask&unix.IN_Q_OVERFLOW != 0 {
				complete = false
			} else {
				event(int(watch), bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))
			}
			rest = rest[end:]
		}
		if n < len(q.buffer)-unix.SizeofInotifyEvent-unix.NAME_MAX-1 { // Another event would have fitted, so there was none.
			return complete
		}
	}
	return false
}
