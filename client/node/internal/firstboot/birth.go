package firstboot

import (
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
)

// Ignition makes directories just before its first file. Its end is a generous guess, and keeps an image from passing for new
// on a machine whose clock was years behind.
const (
	beforeFirstFile = time.Second
	afterFirstFile  = time.Hour
)

// ignitionRun tells by birth times what Ignition made. On a file system that has none, nothing is known to be Ignition's.
type ignitionRun struct {
	root string
	// firstFile is the birth of the oldest file that Ignition is known to have made.
	firstFile time.Time
}

func findRun(m *resource.View, want *desired.State) ignitionRun {
	run := ignitionRun{root: m.Files.Root}
	names := []string{firstboot.RecordFile}
	for name, w := range want.Paths {
		if w.Shape == desired.File && w.Contents != nil {
			names = append(names, name)
		}
	}
	for _, name := range names {
		final, err := m.Resolve(name, false)
		if born, known := run.birth(final); err == nil && known && (run.firstFile.IsZero() || born.Before(run.firstFile)) {
			run.firstFile = born
		}
	}
	return run
}

func (r ignitionRun) birth(final string) (born time.Time, known bool) {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, filepath.Join(r.root, final), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &st)
	return time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)), err == nil && st.Mask&unix.STATX_BTIME != 0
}

// made says whether what is at a path was born while Ignition ran.
func (r ignitionRun) made(final string) bool {
	born, known := r.birth(final)
	return known && born.After(r.firstFile.Add(-beforeFirstFile)) && born.Before(r.firstFile.Add(afterFirstFile))
}
