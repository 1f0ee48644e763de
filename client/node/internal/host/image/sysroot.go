package image

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/grub"
)

// What is in this file reads the disk and runs no program, so it works early in boot, when rpm-ostree does not.

// bootedDir returns the directory of the booted deployment, which is the one whose etc is /etc.
func bootedDir(root string) (string, error) {
	etc, err := os.Stat(filepath.Join(root, "etc"))
	if err != nil {
		return "", err
	}
	dirs, err := filepath.Glob(filepath.Join(root, "sysroot/ostree/deploy/*/deploy/*/etc"))
	for _, dir := range dirs {
		if info, err := os.Stat(dir); err == nil && os.SameFile(etc, info) {
			return filepath.Dir(dir), nil
		}
	}
	return "", errors.Join(err, errors.New("/etc is not that of an ostree deployment; a transient /etc cannot be managed"))
}

func commitOf(dir string) string {
	commit, _, _ := strings.Cut(filepath.Base(dir), ".")
	return commit
}

// bootEntry is what the boot loader has of a deployment. A staged one has none yet.
type bootEntry struct {
	id        string
	arguments []string
}

// bootEntries returns them in the boot loader's order, and the place of the booted one.
func bootEntries(root string) (all []bootEntry, booted int, err error) {
	files, err := grub.Entries(root)
	dir, unknown := bootedDir(root)
	if err := errors.Join(err, unknown); err != nil {
		return nil, 0, err
	}
	for _, file := range files {
		line := host.SplitArguments(file.Field("options"))
		for _, argument := range line {
			if link, ok := strings.CutPrefix(argument, "ostree="); ok {
				target, _ := os.Readlink(filepath.Join(root, "sysroot", link)) // One that leads nowhere still has its place.
				all = append(all, bootEntry{filepath.Base(target), host.Lasting(line)})
			}
		}
	}
	if booted = slices.IndexFunc(all, func(e bootEntry) bool { return e.id == filepath.Base(dir) }); booted < 0 {
		return nil, 0, errors.New("the booted deployment has no entry in /boot/loader/entries")
	}
	return all, booted, nil
}
