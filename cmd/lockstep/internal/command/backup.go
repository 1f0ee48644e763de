package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) backup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save all that the servers know to one file",
		Long: `Save all that the servers know to one file, while they go on working. "-" is standard output. An
earlier backup under that name is replaced once the new one is whole. Any other file is refused.

The backup has the CA, users, tokens, revisions with their contents, secrets, nodes, events and
the audit trail, all as of one moment.

The file is sealed with the fleet's seal key, which is not in it. Keep a copy of seal.key
somewhere else: 'lockstep server --restore' needs both.

The server's metric lockstep_backup_time_seconds moves only once the file is synced to its disk
or, in a pipe, has been written to the end.`,
		Example: `  lockstep backup "fleet-$(date +%F).backup"`,
		Args:    arguments,
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			if args[0] != "-" {
				return a.saveBackup(ctx, f, args[0])
			}
			if a.terminal != nil {
				return usageError("a backup is not text; give a FILE, or redirect standard output")
			}
			return a.printBackup(ctx, f)
		}),
	}
}

// printBackup counts a backup once it is on the disk that standard output leads to, or in the hands of another program.
func (a *app) printBackup(ctx context.Context, f *fleet) error {
	_, receipt, err := receiveBackup(ctx, f, a.stdout)
	if err != nil {
		return err
	}
	if file, ok := a.stdout.w.(*os.File); ok {
		info, err := file.Stat()
		if err == nil && info.Mode().IsRegular() {
			err = file.Sync()
		}
		if err != nil || info.Mode()&fs.ModeCharDevice != 0 { // /dev/null saves nothing.
			return err
		}
	}
	a.countBackup(ctx, f, receipt)
	return nil
}

// countBackup tells the server that a backup is saved. The backup is good even if the server cannot record that.
func (a *app) countBackup(ctx context.Context, f *fleet, receipt []byte) {
	if len(receipt) == 0 {
		return // A server of an earlier release gives none, and has counted the backup already.
	}
	const patience = 30 * time.Second
	req := &pb.BackupRequest{SavedReceipt: receipt}
	err := eachPiece(ctx, patience, f.Admin().Backup, req, func(*pb.BackupResponse) error { return nil })
	if err != nil {
		a.warn("the backup is whole, but is not on the server's record: " + err.Error())
	}
}

func (a *app) saveBackup(ctx context.Context, f *fleet, path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := checkReplaceable(path); err != nil {
		return err
	}
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return fmt.Errorf("cannot write to the folder %s: %w", dir, errors.Unwrap(err))
	}
	defer func() { _ = file.Cleanup() }()
	size, receipt, err := receiveBackup(ctx, f, file)
	if err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err == nil {
		err = disk.SyncDir(dir)
	}
	if err == nil {
		a.note(fmt.Sprintf("Wrote %s (%d bytes). To restore it needs the fleet's seal.key, which is not in it.", path, size))
		a.countBackup(ctx, f, receipt)
	}
	return err
}

// checkReplaceable keeps a slip of the hand from putting a backup in place of a seal key, or of anything but a backup.
func checkReplaceable(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode().IsRegular() && info.Size() == 0 {
		return nil //nolint:nilerr // Writing says what is wrong with the path.
	}
	start := make([]byte, len(wire.BackupMagic))
	if info.Mode().IsRegular() {
		if file, err := os.Open(path); err == nil {
			_, _ = io.ReadFull(file, start) // What cannot be read does not match.
			_ = file.Close()
		}
	}
	if string(start) != wire.BackupMagic {
		return fmt.Errorf("%s exists and is not a backup; give another name, or - for standard output", path)
	}
	return nil
}

func receiveBackup(ctx context.Context, f *fleet, w io.Writer) (size int, receipt []byte, err error) {
	const patience = 2 * time.Minute // The first piece waits until every record is read.
	err = eachPiece(ctx, patience, f.Admin().Backup, &pb.BackupRequest{}, func(piece *pb.BackupResponse) error {
		n, err := w.Write(piece.GetData())
		size += n
		receipt = piece.GetReceipt()
		return err
	})
	return size, receipt, err
}
