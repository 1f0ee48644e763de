package revoked

import (
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/pathwatch"
)

// compareWithin bounds one comparison of stamps. Where many homes are on a network, a sweep is quicker, since it looks at several
// at once.
const compareWithin = 100 * time.Millisecond

// inputWatch tells whether another sweep could find anything that the last did not.
type inputWatch struct {
	files   *host.Files
	watcher *pathwatch.Watcher
	paths   []string
	// stamps were taken before a sweep. A path has none if a later change might not show in it.
	stamps map[string]host.Stamp
	// due are the paths whose stamps the next call compares.
	due map[string]bool
}

// changed says whether any of the paths that the last sweep went by may have changed. If so, the caller must sweep.
func (w *inputWatch) changed(paths []string) (changed bool) {
	if !slices.Equal(paths, w.paths) {
		w.watcher.Follow(paths)
		w.paths, w.stamps, w.due = paths, map[string]host.Stamp{}, map[string]bool{}
	}
	for _, p := range w.watcher.Changed() {
		w.due[p] = true
	}
	began := time.Now()
	for p := range w.due {
		if time.Since(began) > compareWithin {
			return true
		}
		stamp, settled := w.files.Stamp(p)
		if last, known := w.stamps[p]; !known || last != stamp {
			changed = true
		}
		delete(w.stamps, p)
		if settled || stamp == (host.Stamp{}) {
			w.stamps[p] = stamp
			delete(w.due, p)
		}
	}
	return changed
}
