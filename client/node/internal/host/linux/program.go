package linux

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/internal/service"
)

// Program returns the path from which systemd is to run this program, and whether it is there already. If it is not, the error says
// why it cannot be copied there.
func Program() (path string, inPlace bool, err error) {
	self, err := os.Executable()
	if err != nil || slices.Contains([]string{"/usr/bin", "/usr/sbin", "/usr/libexec"}, filepath.Dir(self)) {
		return self, true, err
	}
	if installed, _ := filepath.EvalSymlinks(service.Executable); installed == self {
		return service.Executable, true, nil
	}
	const remedy = "the daemon cannot be put there; install its package, or build it into the image as /usr/bin/lockstep-node, and run that"
	dir := nearest(filepath.Dir(service.Executable))
	var volume unix.Statfs_t
	if unix.Statfs(dir, &volume) == nil && volume.Flags&unix.ST_NOEXEC != 0 {
		return service.Executable, false, fmt.Errorf("%s is mounted noexec, so %s", dir, remedy)
	}
	return service.Executable, false, writable(dir, remedy)
}

// writable says why nothing can be made in a directory, which need not exist yet, and what follows from that.
func writable(dir, consequence string) error {
	dir = nearest(dir)
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s cannot be written (%w), so %s", dir, err, consequence)
	}
	return nil
}

// nearest returns a directory if it exists, and otherwise the closest above it that does.
func nearest(dir string) string {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && dir != "/" {
		return nearest(filepath.Dir(dir))
	}
	return dir
}
