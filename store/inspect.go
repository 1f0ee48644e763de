package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

// inspect reads the embedded member's database and log before etcd does, and changes nothing. etcd itself crashes on a
// database that is cut short, and waits for ever if its log ends before what the database has applied.
func inspect(dir string) error {
	database, log := datadir.ToBackendFileName(dir), datadir.ToWALDir(dir)
	info, err := os.Stat(database)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unreadable(database, err)
	}
	hasDatabase := err == nil && info.Size() > 0
	if _, err := os.ReadDir(log); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unreadable(log, err)
	}
	hasLog := wal.Exist(log)

	var applied, logged uint64
	if hasDatabase {
		if applied, err = guarded(func() (uint64, error) { return lastApplied(database, info.Size()) }); err != nil {
			return unreadable(database, err)
		}
	}
	if hasLog {
		if logged, err = guarded(func() (uint64, error) { return lastLogged(log) }); err != nil {
			return unreadable(log, err)
		}
	}
	switch {
	case hasLog && !hasDatabase:
		return fmt.Errorf("%w: %s is missing or empty", ErrDamaged, database)
	case !hasLog && applied > 0:
		return fmt.Errorf("%w: the log in %s is missing", ErrDamaged, log)
	case logged < applied:
		return fmt.Errorf("%w: the log in %s ends at entry %d, but the database has %d",
			ErrDamaged, log, logged, applied)
	}
	return nil
}

// unreadable tells a file that is damaged from one that the system does not let this process read.
func unreadable(path string, err error) error {
	if errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("another process has %s open; stop it first", path)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.EIO {
		return fmt.Errorf("cannot read %s: %w", path, errno)
	}
	return fmt.Errorf("%w: %s cannot be read: %w", ErrDamaged, path, err)
}

// guarded turns the panics and the memory faults that damaged files cause in etcd's readers into errors.
func guarded(read func() (uint64, error)) (index uint64, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%v", p)
		}
	}()
	return read()
}

// lastApplied walks all keys of the database, and returns the index of the last log entry that is in it.
func lastApplied(path string, size int64) (index uint64, err error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }() // It was only read.
	err = db.View(func(tx *bbolt.Tx) error {
		if size < tx.Size() {
			return fmt.Errorf("it is cut short, at %d of %d bytes", size, tx.Size())
		}
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil {
			if value := meta.Get(schema.MetaConsistentIndexKeyName); value != nil {
				index = binary.BigEndian.Uint64(value)
			}
		}
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error { return checkOrder(bucket) })
	})
	return index, err
}

func checkOrder(bucket *bbolt.Bucket) error {
	var previous []byte
	return bucket.ForEach(func(key, _ []byte) error {
		if bytes.Compare(previous, key) >= 0 {
			return errors.New("its keys are out of order")
		}
		previous = key
		return nil
	})
}

// lastLogged reads the log as etcd will, and returns the index of its last entry.
func lastLogged(dir string) (uint64, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, err
	}
	if len(snapshots) == 0 {
		return 0, errors.New("it is empty, or its beginning is lost")
	}
	snapshot := snapshots[len(snapshots)-1]
	log, err := wal.OpenForRead(zap.NewNop(), dir, snapshot)
	if err != nil {
		return 0, err
	}
	defer func() { _ = log.Close() }() // It was only read.
	_, _, entries, err := log.ReadAll()
	return snapshot.GetIndex() + uint64(len(entries)), err
}
