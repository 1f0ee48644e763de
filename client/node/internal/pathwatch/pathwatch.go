// Package pathwatch tells which of some paths may have changed, so that a caller need not examine them all. It may name a path
// that has not changed. It changes nothing, reads no managed file and starts no goroutine.
//
// Each path has an inotify watch on its own inode, which also sees a write through another hard link, and so has each directory
// above it. The table of mounts tells of what is mounted over them. A path that cannot be watched is named at every call, and
// every path is named once in each RescanEvery.
//
// fsnotify cannot do this job. It follows symbolic links, knows only one name for an inode, and cannot say when all earlier
// events have been delivered. It also wakes the process for each write to any file in a watched directory.
package pathwatch

import (
	"errors"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// RescanEvery bounds how long a change goes unnoticed if the kernel tells nothing of it, as with a write through a memory mapping
// that stays open.
const RescanEvery = 5 * time.Minute

const (
	// parentEvents leave out writes, so a busy file beside a watched path costs nothing.
	parentEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO |
		unix.IN_ATTRIB | unix.IN_MOVE_SELF | unix.IN_DELETE_SELF
	// leafEvents end the watch at its first event, so a busy path cannot fill the queue. The next call of Changed renews it.
	leafEvents = parentEvents | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ONESHOT
)

// coverage is how a change of a path comes to be known.
type coverage int

const (
	// polled is a path of which the kernel may tell nothing. All below it is polled too.
	polled coverage = iota
	// watched is a path that has a watch of its own.
	watched
	// absent is a path that holds nothing. The watch on the nearest directory above it tells when that changes.
	absent
)

// entry is a path that the caller named, or a directory above one.
type entry struct {
	path     string
	parent   *entry
	children map[string]*entry
	named    bool
	coverage coverage
	// watch is inotify's number, or 0.
	watch int
}

// Watcher follows a set of paths. It is for one goroutine at a time.
type Watcher struct {
	files *host.Files
	log   *slog.Logger
	root  *entry
	all   []*entry

	// queue and mounts are nil while they cannot be opened, and every path is then polled.
	queue  *queue
	mounts *mounts
	// byWatch has several entries for an inode that has several names.
	byWatch map[int][]*entry
	// polled has the named entries with that coverage.
	polled map[*entry]bool
	// stale has the entries whose watches are to be renewed, and says whether that goes for all below them too.
	stale  map[*entry]bool
	warned bool

	// The rescan has come to all[next], which was due at rescanned.
	next      int
	rescanned time.Time
}

// New returns a watcher that has no paths yet, and must be closed.
func New(files *host.Files, log *slog.Logger) *Watcher {
	w := &Watcher{files: files, log: log}
	w.Follow(nil)
	return w
}

// Follow replaces the paths. They are clean and absolute, and no symbolic link is followed on the way to them. This is much
// quicker than another watcher, since the kernel takes tens of milliseconds to close an inotify instance.
func (w *Watcher) Follow(paths []string) {
	for watch := range w.byWatch {
		w.release(watch)
	}
	w.root = &entry{path: "/"}
	w.all, w.next, w.rescanned = []*entry{w.root}, 0, time.Now()
	w.byWatch, w.polled, w.stale = map[int][]*entry{}, map[*entry]bool{}, map[*entry]bool{w.root: true}
	for _, p := range paths {
		w.insert(p).named = true
	}
}

func (w *Watcher) insert(p string) *entry {
	if p == path.Dir(p) {
		return w.root
	}
	parent, name := w.insert(path.Dir(p)), path.Base(p)
	if parent.children == nil {
		parent.children = map[string]*entry{}
	}
	if parent.children[name] == nil {
		e := &entry{path: p, parent: parent}
		parent.children[name], w.all = e, append(w.all, e)
	}
	return parent.children[name]
}

// Close gives the watches back. The watcher must not be used afterwards.
func (w *Watcher) Close() {
	if w.queue != nil {
		heldWatches.Add(-int64(len(w.byWatch)))
		w.queue.close()
		w.mounts.close()
	}
}

// Changed returns the paths that may have changed since the last call, and after Follow all of them. A directory changes with its
// list of names. The caller examines the paths afterwards, so a change is either seen then or named by the next call.
func (w *Watcher) Changed() []string {
	if len(w.root.children) == 0 {
		return nil
	}
	if w.queue == nil {
		w.open()
	} else {
		w.noteMounts()
		w.noteEvents()
	}
	changed := maps.Clone(w.polled)
	w.rescan(changed)
	parentsFirst := func(a, b *entry) int { return strings.Compare(a.path, b.path) }
	for _, e := range slices.SortedFunc(maps.Keys(w.stale), parentsFirst) {
		if _, still := w.stale[e]; still {
			w.renew(e, false, changed)
		}
	}
	paths := make([]string, 0, len(changed))
	for e := range changed {
		paths = append(paths, e.path)
	}
	return paths
}

func (w *Watcher) open() {
	q, err := openQueue()
	if err != nil {
		w.warn(err)
		return
	}
	if w.mounts, err = openMounts(w.files.Root); err != nil {
		q.close()
		w.warn(err)
		return
	}
	w.queue, w.stale[w.root] = q, true
}

func (w *Watcher) warn(cause error) {
	if !w.warned {
		w.warned = true
		w.log.Warn("cannot watch every path, so some are polled, which takes more CPU", "error", cause)
	}
}

// markStale has one entry's watch renewed.
func (w *Watcher) markStale(e *entry) {
	if _, already := w.stale[e]; !already {
		w.stale[e] = false
	}
}

func (w *Watcher) noteMounts() {
	for _, p := range w.mounts.changed() {
		e := w.root
		for name := range strings.SplitSeq(p, "/") {
			if name != "" && e != nil {
				e = e.children[name]
			}
		}
		if e != nil {
			w.stale[e] = true
		}
	}
}

func (w *Watcher) noteEvents() {
	complete := w.queue.drain(func(watch int, name []byte) {
		for _, e := range w.byWatch[watch] {
			if len(name) == 0 { // The event is about the inode itself, or says that its watch has ended.
				w.stale[e] = true
				continue
			}
			if child := e.children[string(name)]; child != nil {
				w.markStale(child)
			}
			if e.named {
				w.markStale(e)
			}
		}
	})
	if !complete {
		w.stale[w.root] = true
	}
}

// rescan takes the share of all entries that is due, so that the work is spread evenly. It also tries again to watch those that
// are polled.
func (w *Watcher) rescan(changed map[*entry]bool) {
	step := RescanEvery / time.Duration(len(w.all))
	due := int(time.Since(w.rescanned) / step)
	w.rescanned = w.rescanned.Add(time.Duration(due) * step)
	for range min(due, len(w.all)) {
		if e := w.all[w.next]; e.coverage != watched {
			w.markStale(e)
		} else if e.named {
			changed[e] = true
		}
		w.next = (w.next + 1) % len(w.all)
	}
}

// renew watches what an entry's path holds at this moment. If that is another inode than before, or with subtree, it does the
// same for the entries below.
func (w *Watcher) renew(e *entry, subtree bool, changed map[*entry]bool) {
	subtree = subtree || w.stale[e]
	delete(w.stale, e)
	watch, coverage := w.cover(e)
	replaced := watch != e.watch || coverage != e.coverage
	w.setWatch(e, watch)
	e.coverage = coverage
	delete(w.polled, e)
	if e.named {
		changed[e] = true
		if coverage == polled {
			w.polled[e] = true
		}
	}
	if subtree || replaced {
		for _, child := range e.children {
			w.renew(child, subtree, changed)
		}
	}
}

// cover adds a watch for an entry, if one would be of use and can be had.
func (w *Watcher) cover(e *entry) (watch int, _ coverage) {
	switch {
	case e.parent != nil && e.parent.coverage != watched:
		return 0, e.parent.coverage
	case w.queue == nil, w.mounts.silentAt(e.path):
		return 0, polled
	case e.watch == 0 && heldWatches.Load() >= w.queue.maxWatches:
		w.warn(errNoWatches)
		return 0, polled
	}
	var err error
	if len(e.children) > 0 {
		watch, err = w.files.Watch(w.queue.fd, e.path, parentEvents|unix.IN_ONLYDIR)
	}
	if watch == 0 && err == nil {
		watch, err = w.files.Watch(w.queue.fd, e.path, leafEvents)
	}
	switch {
	case errors.Is(err, unix.ENOSPC):
		w.warn(errNoWatches)
		return 0, polled
	case err != nil: // The caller meets the same error when it examines the path.
		return 0, polled
	case watch == 0:
		return 0, absent
	}
	return watch, watched
}

// setWatch removes an entry's former watch, unless another name of that inode has it too.
func (w *Watcher) setWatch(e *entry, watch int) {
	former := e.watch
	if watch == former {
		return
	}
	if e.watch = watch; watch != 0 {
		if w.byWatch[watch] = append(w.byWatch[watch], e); len(w.byWatch[watch]) == 1 {
			heldWatches.Add(1)
		}
	}
	if former == 0 {
		return
	}
	w.byWatch[former] = slices.DeleteFunc(w.byWatch[former], func(other *entry) bool { return other == e })
	if len(w.byWatch[former]) == 0 {
		w.release(former)
	}
}

func (w *Watcher) release(watch int) {
	delete(w.byWatch, watch)
	heldWatches.Add(-1)
	w.queue.remove(watch)
}
