package grub

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	// envFile is an environment block of Lockstep's own, so that no one else's variables are ever rewritten.
	envFile  = "lockstep.env"
	envSize  = 1024
	variable = "lockstep_trial"
	loadEnv  = `if [ -f "${prefix}/` + envFile + `" ]; then load_env -f "${prefix}/` + envFile + `" ` + variable + "; fi\n"
	saveEnv  = `save_env -f "${prefix}/` + envFile + `" ` + variable
)

// The states of a trial. GRUB turns the first into the second as it takes it.
const (
	armed = "armed"
	spent = "spent"
)

// Dir is GRUB's directory under /boot. During a trial Lockstep keeps a marked block in a script there that grub.cfg
// reads, and it never edits grub.cfg.
type Dir string

// Find returns the directory of a root's GRUB, or "" if it has none.
func Find(root string) Dir {
	for _, dir := range []string{"boot/grub2", "boot/grub"} {
		if _, err := os.Stat(filepath.Join(root, dir, "grub.cfg")); err == nil {
			return Dir(filepath.Join(root, dir))
		}
	}
	return ""
}

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// CanFallBack says why GRUB could not boot one of ostree's entries just once.
func (d Dir) CanFallBack() error { return d.canFallBackThrough(customScript, userScript) }

func (d Dir) canFallBackThrough(scripts ...string) error {
	if name, err := d.script(); err != nil {
		return err
	} else if !slices.Contains(scripts, name) {
		return fmt.Errorf("%s does not read custom.cfg; make /etc/grub.d/41_custom executable and generate it again, "+
			"or if it is not generated, end it with `source $prefix/custom.cfg`", d.path("grub.cfg"))
	}
	var volume unix.Statfs_t
	var st unix.Stat_t
	if err := errors.Join(unix.Statfs(string(d), &volume), unix.Stat(string(d), &st)); err != nil {
		return err
	}
	const zfs = 0x2fc12fc1
	layered, _ := filepath.Glob(fmt.Sprintf("/sys/dev/block/%d:%d/[dm][md]", unix.Major(st.Dev), unix.Minor(st.Dev)))
	if kind := uint32(volume.Type); kind == unix.BTRFS_SUPER_MAGIC || kind == zfs || len(layered) > 0 {
		return fmt.Errorf("%s is on LVM, RAID, LUKS, Btrfs or ZFS, where GRUB cannot note that it has tried an entry; give /boot a plain partition", d)
	}
	if uint32(volume.Type) == unix.XFS_SUPER_MAGIC && inBoot(string(d)) && !tool.Has("fsfreeze") {
		return errNoFreeze
	}
	return nil
}

// variables reads an environment block. One that is not there is empty.
func (d Dir) variables(name string) (map[string]string, error) {
	text, err := disk.ReadText(d.path(name))
	found := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(strings.TrimSuffix(line, "\n"), "="); ok {
			found[key] = value
		}
	}
	return found, err
}

// Spent says whether GRUB has taken the trial.
func (d Dir) Spent() (bool, error) {
	found, err := d.variables(envFile)
	return found[variable] == spent, err
}

func (d Dir) setState(state string) error {
	block := "# GRUB Environment Block\n" + variable + "=" + state + "\n"
	return writeText(d.path(envFile), block+strings.Repeat("#", envSize-len(block)))
}

// tryEntry has GRUB boot an entry once. If GRUB cannot note that it did, it does not boot it at all.
func (d Dir) tryEntry(body string) error {
	return errors.Join(d.setScript("menuentry 'Lockstep: an update, on trial' --id lockstep-trial --unrestricted {\n"+body+"}\n"+loadEnv+
		`if [ "${`+variable+`}" = `+armed+" ]; then\n  set "+variable+"="+spent+"\n  if "+saveEnv+"; then set default=lockstep-trial; fi\nfi\n"),
		d.setState(armed), d.Flush())
}

// unordered is a mark in ostree's directory of entries. It goes when ostree writes them anew, in another directory. ostree
// does so only if their number, or the kernel, the arguments or the commit's version of one of them changes. Whoever
// leaves a mark there must see to that.
const unordered = "../loader/lockstep-unordered"

// TryNextFirst is TryFirst for the entries that ostree is about to write. If it never does, the second is some older
// deployment, which must not be fallen back to.
func (d Dir) TryNextFirst() error {
	if err := writeText(d.path(unordered), "The new deployment has no entry yet.\n"); err != nil {
		return err
	}
	if err := d.TryFirst(); err != nil {
		return err
	}
	return d.Flush()
}

// TryFirst has GRUB boot the first entry once, and the second from then on.
func (d Dir) TryFirst() error {
	if err := d.setState(armed); err != nil {
		return err
	}
	return d.setScript(loadEnv + `if [ "${` + variable + `}" = ` + armed + " ]; then\n  set " + variable + "=" + spent + "\n  " + saveEnv + "\n" +
		`elif [ "${` + variable + `}" = ` + spent + " ]; then\n" +
		`  if [ ! -f "${prefix}/` + unordered + `" ]; then set default=1; fi` + "\nfi\n")
}

// BootUntilRewritten has GRUB boot an entry until ostree writes the entries anew, and the first from then on. So the two
// changes take effect as one, and no power cut between them leads to the entry that failed.
func (d Dir) BootUntilRewritten(entry int) error {
	const mark = "../loader/lockstep-fallback"
	if err := writeText(d.path(mark), "Lockstep has chosen among these entries.\n"); err != nil {
		return err
	}
	return d.setScript(`if [ -f "${prefix}/` + mark + `" ]; then set default=` + strconv.Itoa(entry) + "; fi\n")
}

// Clear ends a trial.
func (d Dir) Clear() error {
	if err := d.setScript(""); err != nil {
		return err
	}
	return writeText(d.path(envFile), "")
}

// writeText replaces a file if its text differs, and keeps its mode. No text means no file.
func writeText(path, text string) error {
	if err := replace(path, text); err != nil {
		return err
	}
	tryFlush(filepath.Dir(path)) // Also if nothing differed: the daemon may have been killed before the last flush.
	return nil
}

func replace(path, text string) error {
	if old, err := disk.ReadText(path); err != nil || old == text {
		return err
	}
	mode := fs.FileMode(0o644)
	if filepath.Base(path) == userScript { // A password's hash may be added to it later.
		mode = 0o600
	}
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	dir := filepath.Dir(path)
	return writable(dir, func() error {
		if text == "" {
			return errors.Join(os.Remove(path), disk.SyncDir(dir))
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		return disk.Write(path, []byte(text), mode)
	})
}

// writable runs write with /boot mounted for writing. Where it is read-only, as on Fedora CoreOS, it stays so for
// everyone else: the remount is in a mount namespace that ends with its thread.
func writable(dir string, write func() error) error {
	if !inBoot(dir) || !errors.Is(unix.Access(dir, unix.W_OK), unix.EROFS) {
		return write()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
		}
		if err == nil {
			err = unix.Mount("", "/boot", "", unix.MS_REMOUNT, "")
		}
		if err != nil {
			done <- fmt.Errorf("mounting /boot for writing: %w", err)
			return
		}
		done <- write()
	}()
	return <-done
}
