package store

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Backup is an open file that WriteBackup wrote, which has been checked whole.
type Backup struct {
	// Time is when it was taken, and Label what it was given.
	Time  time.Time
	Label string

	file   *os.File
	size   int64
	sealer *sealer
	mark   mark
	id     string
}

// OpenBackup refuses a file that is damaged, of a later format than cfg's, or sealed with another key than cfg's. It writes nothing.
func OpenBackup(path string, cfg Config) (_ *Backup, err error) {
	b := &Backup{}
	if b.sealer, err = loadSealer(cfg.SealKeyFile); errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w; pass the seal.key of the fleet that the backup is of", err)
	} else if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; a backup is checked before it is used, so it cannot come through a pipe", path)
	}
	if b.file, err = os.Open(path); err != nil {
		return nil, fmt.Errorf("reading the backup: %w", err)
	}
	if err := b.check(cfg); err != nil {
		b.Close()
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return b, nil
}

func (b *Backup) check(cfg Config) (err error) {
	if b.size, err = b.file.Seek(0, io.SeekEnd); err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	r, err := newBackupReader(b.whole())
	if err != nil {
		return err
	}
	if r.header.Container > backupContainer || r.header.Format > cfg.Format {
		return errors.New("was written by a later release; restore it with that release, or a still later one")
	}
	sum, err := checkSum(b.whole())
	if err != nil {
		return err
	}
	if r.header.KeyCheck != b.sealer.check() {
		return fmt.Errorf("was not sealed with the key in %s; pass the seal.key that its fleet had when it was taken, "+
			"even if that has been replaced since", cfg.SealKeyFile)
	}
	b.Time, b.Label, b.id = r.header.Time, r.header.Label, hex.EncodeToString(sum)
	b.mark = mark{Format: cfg.Format, KeyCheck: r.header.KeyCheck}
	return r.each(b.sealer, func(_, _ []byte) error { return nil })
}

func (b *Backup) whole() *io.SectionReader { return io.NewSectionReader(b.file, 0, b.size) }

// Close closes the file.
func (b *Backup) Close() { _ = b.file.Close() } // It was only read.

// Restore fills a new store with the backup, and calls finish on that. Open refuses the store until both are done, so a restore
// that is cut short can only be begun again. A store that holds anything else is refused, and one that was made from this very
// backup is left as it is, which the result tells.
func (b *Backup) Restore(ctx context.Context, cfg Config, finish func(*Store) error) (restored bool, err error) {
	s := newStore(cfg)
	if err := s.connect(ctx, cfg); err != nil {
		return false, err
	}
	found, version, err := s.readMark(ctx)
	switch {
	case err != nil, found.Restored == b.id:
		s.disconnect()
		return false, err
	case version != 0 && !found.Restoring:
		s.disconnect()
		return false, ErrNotEmpty
	}
	s.sealer, s.format = b.sealer, cfg.Format
	s.formatVersion.Store(version)
	unfinished, finished := b.mark, b.mark
	unfinished.Restoring, finished.Restored = true, b.id
	// Each write depends on the mark, so this also stops another restore that is still at work.
	if err := s.replaceMark(ctx, unfinished, clientv3.OpDelete(keyPrefix, clientv3.WithPrefix()), clientv3.OpDelete(blobPrefix, clientv3.WithPrefix())); err != nil {
		s.disconnect()
		return false, err
	}
	s.start(ctx, cfg)
	defer s.Close()
	if err = b.load(ctx, s); err == nil {
		err = finish(s)
	}
	if err == nil {
		err = s.replaceMark(ctx, finished)
	}
	if errors.Is(err, ErrFormat) {
		err = errOtherRestore
	}
	return err == nil, err
}

var errOtherRestore = errors.New("another server has begun to write to this etcd; restore with one server, and start the others afterwards")

func (b *Backup) load(ctx context.Context, s *Store) error {
	r, err := newBackupReader(b.whole())
	if err != nil {
		return err
	}
	p := newPending(nil)
	err = r.each(b.sealer, func(key, value []byte) error {
		if len(p.ops) == MaxOps || len(p.ops) > 0 && p.size+len(key)+len(value) > groupBytes {
			if _, err := s.commit(ctx, p); err != nil {
				return err
			}
			p = newPending(nil)
		}
		p.add(clientv3.OpPut(string(key), string(value)))
		return nil
	})
	if errors.Is(err, errDamaged) {
		return fmt.Errorf("%s %w", b.file.Name(), err)
	} else if err == nil {
		_, err = s.commit(ctx, p)
	}
	return err
}

func (s *Store) replaceMark(ctx context.Context, m mark, also ...clientv3.Op) error {
	value, err := json.Marshal(m)
	if err != nil {
		return err
	}
	resp, err := request(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.TxnResponse, error) {
		return etcd.Txn(ctx).If(unchanged(formatKey, s.formatVersion.Load())).Then(append(also, clientv3.OpPut(formatKey, string(value)))...).Commit()
	})
	if err != nil {
		return fmt.Errorf("writing to etcd: %w", err)
	} else if !resp.Succeeded {
		return errOtherRestore
	}
	s.formatVersion.Store(resp.Header.Revision)
	return nil
}
