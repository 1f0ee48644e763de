package host

import (
	"io/fs"
	"strconv"

	"golang.org/x/sys/unix"
)

// Watch adds what a path holds to an inotify instance, and returns the watch's number. The number is 0 if the path holds nothing.
func (f *Files) Watch(inotify int, p string, events uint32) (watch int, err error) {
	if p == "/" {
		if watch, err = unix.InotifyAddWatch(inotify, f.Root, events); err != nil {
			return 0, &fs.PathError{Op: "watch", Path: p, Err: err}
		}
		return watch, nil
	}
	err = f.in("watch", p, func(dir int, name string) (err error) {
		// inotify takes no descriptor, and would follow the links in a whole path.
		watch, err = unix.InotifyAddWatch(inotify, "/proc/self/fd/"+strconv.Itoa(dir)+"/"+name, events|unix.IN_DONT_FOLLOW)
		return err
	})
	if missing(err) {
		return 0, nil
	}
	return max(watch, 0), err
}
