package grub

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/systemd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

// GRUB replays no journal. After fsync, and on XFS even after syncfs, a rename may be in the journal alone. If the power is
// then cut, GRUB reads the old file, or blocks that have since been given to another.

const (
	// flushWithin is generous, since /boot may be on a root file system with much to write.
	flushWithin = 10 * time.Minute
	// freezeTries allows for a backup program that has the file system frozen for its snapshot.
	freezeTries = 5
)

// inBoot says whether a path is under this machine's own /boot, and not under a directory that stands for a root.
func inBoot(path string) bool { return strings.HasPrefix(path+"/", "/boot/") }

// Flush makes all that has been written to /boot, by any program, readable for GRUB. A step that leads to a new system ends with
// it, and fails if it does.
func (d Dir) Flush() error { return flush(string(d)) }

// tryFlush follows each write. It does not fail, since a rollback and the early unit write too, and must go on: what is synced
// is readable after a clean shutdown in any case.
func tryFlush(dir string) {
	if err := flush(dir); err != nil {
		slog.Warn("GRUB may not see the last write if the power is cut now", "error", err)
	}
}

// flush is a variable because no test may freeze the /boot of the machine that runs it.
var flush = flushBoot

// flushBoot flushes /boot, and a directory in it that may be a file system of its own.
func flushBoot(dir string) error {
	if !inBoot(dir) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushWithin)
	defer cancel()
	defer progress.Awaiting(ctx)()
	err := emptyJournal(ctx, "/boot")
	var boot, own unix.Stat_t
	if err == nil && unix.Stat("/boot", &boot) == nil && unix.Stat(dir, &own) == nil && own.Dev != boot.Dev {
		err = emptyJournal(ctx, dir)
	}
	if err != nil {
		return fmt.Errorf("making %s readable for GRUB: %w", dir, err)
	}
	return nil
}

// emptyJournal has a directory's file system write everything to its final place.
func emptyJournal(ctx context.Context, dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	fd := int(file.Fd())
	var volume unix.Statfs_t
	if err := errors.Join(unix.Syncfs(fd), unix.Fstatfs(fd, &volume)); err != nil {
		return err
	}
	switch uint32(volume.Type) {
	case unix.XFS_SUPER_MAGIC:
		return freezeAndThaw(ctx, dir)
	case unix.EXT4_SUPER_MAGIC:
		switch err := unix.IoctlSetPointerInt(fd, ext4Checkpoint, 0); {
		case errors.Is(err, unix.ENOTTY): // Linux is older than 5.13.
			return freezeAndThaw(ctx, dir)
		case !errors.Is(err, unix.ENODEV): // ENODEV means that there is no journal.
			return err
		}
	}
	return nil
}

// ext4Checkpoint is EXT4_IOC_CHECKPOINT, which empties the journal in one call and freezes nothing. It is _IOW('f', 43, __u32),
// and takes its direction bits, which differ between architectures, from another such request.
const ext4Checkpoint = unix.FS_IOC_SETFLAGS&0xe0000000 | 4<<16 | 'f'<<8 | 43

// In these scripts $0 is fsfreeze and $1 is the directory. The shell that froze thaws at once, and does not leave that to
// systemd, which may itself be waiting to write to a frozen root. Status 75 means that nothing was frozen, so that the second
// script, which is for the case that the shell is killed, does not end another program's freeze.
const (
	freezeScript = `trap '' HUP INT TERM; "$0" --freeze "$1"; [ $? != 1 ] || exit 75; "$0" --unfreeze "$1"`
	thawScript   = `case "$EXIT_STATUS" in 0 | 75) ;; *) "$0" --unfreeze "$1" ;; esac`
)

// freezeAndThaw is the only way to make XFS empty its journal while it is mounted for writing. A freeze outlasts the process
// that asked for it, so it is done in a unit of its own, which no kill of the daemon or its cgroup reaches.
func freezeAndThaw(ctx context.Context, dir string) error {
	fsfreeze, err := exec.LookPath("fsfreeze")
	if err != nil {
		return errNoFreeze
	}
	for try := 1; ; try++ {
		err := systemd.Manager{}.RunAside(ctx, systemd.Aside{
			Unit:        service.Flush,
			Description: "Lockstep: making /boot readable for GRUB",
			Command:     []string{"/bin/sh", "-c", freezeScript, fsfreeze, dir},
			Finally:     []string{"/bin/sh", "-c", thawScript, fsfreeze, dir},
		})
		if err == nil || try == freezeTries || !backoff.Sleep(ctx, time.Duration(try)*time.Second) {
			return err
		}
	}
}

var errNoFreeze = errors.New("GRUB cannot read what is only in the journal of /boot, and there is no fsfreeze to empty that; install util-linux")
