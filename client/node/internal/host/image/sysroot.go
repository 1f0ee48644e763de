package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/grub"
	"github.com/lockstep-fleet/lockstep/internal/disk"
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
	return "", errors.Join(err, errTransientEtc)
}

var (
	errTransientEtc = errors.New("this machine's /etc is transient, so a reboot would lose its config and the daemon's unit; " +
		"boot an image whose initramfs was built without etc.transient in /usr/lib/ostree/prepare-root.conf")
	errTransientRoot = errors.New("this machine's root is transient, so a reboot would lose the daemon's program; " +
		"boot an image that has /usr/bin/lockstep-node, or whose /usr/local is a link to /var/usrlocal")
	errTransientImage = errors.New("the new image makes /etc transient, so booting it would lose the config and the daemon's unit; " +
		"build it without etc.transient in ostree/prepare-root.conf")
)

// turnsEtcTransient reads the settings that a deployment's initramfs was built from.
func turnsEtcTransient(root, id string) bool {
	files, _ := filepath.Glob(filepath.Join(root, "sysroot/ostree/deploy/*/deploy", id, "usr/*/ostree/prepare-root.conf"))
	if len(files) == 0 {
		return false
	}
	text, _ := disk.ReadText(files[0]) // That in usr/etc sorts first, and takes the place of that in usr/lib.
	options, _ := unit.DeserializeOptions(strings.NewReader(text))
	return slices.ContainsFunc(options, func(o *unit.UnitOption) bool {
		return o.Section == "etc" && o.Name == "transient" && (o.Value == "true" || o.Value == "1" || o.Value == "yes")
	})
}

// transientRoot is how a true root.transient reads in /run/ostree-booted, which is a GVariant dictionary.
const transientRoot = "root.transient\x00\x00\x01\x00b"

// CheckEtc says why a machine that ostree booted would lose the daemon at its next reboot. A transient root keeps /etc, so
// it is refused only if the daemon's program has no lasting place.
func CheckEtc(root string) error {
	facts, err := os.ReadFile(filepath.Join(root, "run/ostree-booted"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	dir, err := bootedDir(root)
	if err != nil || !strings.Contains(string(facts), transientRoot) {
		return err
	}
	if target, err := os.Readlink(filepath.Join(dir, "usr/local")); err == nil && strings.Contains(target, "var/") {
		return nil
	}
	for _, bin := range []string{"usr/bin", "usr/local/bin"} {
		if _, err := os.Lstat(filepath.Join(dir, bin, "lockstep-node")); err == nil {
			return nil
		}
	}
	return errTransientRoot
}

func commitOf(dir string) string {
	commit, _, _ := strings.Cut(filepath.Base(dir), ".")
	return commit
}

// bootEntry is what the boot loader has of a deployment. A staged one has none yet.
type bootEntry struct {
	id, dir   string
	arguments []string
	file      grub.Entry
}

// outlastsUpdate says whether ostree keeps a deployment when it finishes a staged one.
func (e bootEntry) outlastsUpdate(booted bootEntry) bool {
	origin, err := os.ReadFile(e.dir + ".origin")
	otherStateroot := filepath.Dir(e.dir) != filepath.Dir(booted.dir)
	return err != nil || e.dir == booted.dir || otherStateroot || strings.Contains(string(origin), "\npinned=true")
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
				target, _ := filepath.EvalSymlinks(filepath.Join(root, "sysroot", link)) // One that leads nowhere still has its place.
				all = append(all, bootEntry{filepath.Base(target), target, host.Lasting(line), file})
			}
		}
	}
	if booted = slices.IndexFunc(all, func(e bootEntry) bool { return e.id == filepath.Base(dir) }); booted < 0 {
		return nil, 0, errors.New("the booted deployment has no entry in /boot/loader/entries")
	}
	return all, booted, nil
}
