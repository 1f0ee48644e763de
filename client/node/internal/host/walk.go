package host

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
)

const dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// answerWithin is how long a file system may take to open a directory. A disk that has spun down needs some seconds.
const answerWithin = 20 * time.Second

// in calls do with a descriptor of the path's directory, and the path's last name.
func (f *Files) in(op, p string, do func(dir int, name string) error) error {
	if !path.IsAbs(p) || path.Clean(p) != p || p == "/" {
		return &fs.PathError{Op: op, Path: p, Err: fs.ErrInvalid}
	}
	if !f.Background {
		defer progress.Made()
	}
	dir, err := f.reach(p)
	if err == nil {
		err = do(dir, path.Base(p))
		_ = unix.Close(dir)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: p, Err: err}
	}
	return nil
}

// reach opens a path's directory, or gives up on a mount that hangs. No system call can be interrupted, so the walk is left
// behind in a goroutine that has no owner. It changes nothing, and so does no harm whenever it ends.
func (f *Files) reach(p string) (int, error) {
	for above := p; above != "/"; above = path.Dir(above) {
		if _, stuck := f.hung.Load(above); stuck {
			return -1, notAnswering(above)
		}
	}
	type result struct {
		dir int
		err error
	}
	var at atomic.Pointer[string]
	at.Store(&p)
	walked := make(chan result, 1)
	go func() {
		dir, err := f.walk(p, &at)
		walked <- result{dir, err}
	}()
	// A stop gives the walk a moment, so that only a mount that hangs makes an operation fail.
	limit, stop := time.NewTimer(answerWithin), f.Stop
	if f.Background {
		limit.Reset(time.Second)
	}
	defer limit.Stop()
	for waiting := true; waiting; {
		select {
		case r := <-walked:
			return r.dir, r.err
		case <-stop:
			stop = nil
			limit.Reset(time.Second / 2)
		case <-limit.C:
			waiting = false
		}
	}
	stuck := *at.Load()
	f.hung.Store(stuck, true)
	go func() {
		if r := <-walked; r.err == nil {
			_ = unix.Close(r.dir)
		}
		f.hung.Delete(stuck)
	}()
	return -1, notAnswering(stuck)
}

func notAnswering(p string) error { return fmt.Errorf("the file system at %s does not answer", p) }

// walk opens each directory on the way to a path, and notes where it is.
func (f *Files) walk(p string, at *atomic.Pointer[string]) (int, error) {
	names, here := strings.Split(p[1:], "/"), ""
	dir, err := unix.Open(f.Root, dirFlags&^unix.O_NOFOLLOW, 0)
	for _, name := range names[:len(names)-1] {
		if err != nil {
			return dir, err
		}
		here += "/" + name
		at.Store(new(here))
		parent := dir
		dir, err = unix.Openat(parent, name, dirFlags, 0)
		_ = unix.Close(parent)
	}
	if err == nil { // A network file system can answer the rest from its cache, but not statfs.
		_ = unix.Fstatfs(dir, &unix.Statfs_t{})
		at.Store(&p)
		_ = unix.Fstatat(dir, path.Base(p), &unix.Stat_t{}, unix.AT_SYMLINK_NOFOLLOW)
	}
	return dir, err
}
