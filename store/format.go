package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// mark is the value of the format key.
type mark struct {
	Format int `json:"format"`
	// KeyCheck tells the store's seal key from any other.
	KeyCheck string `json:"keyCheck"`
	// Restoring is set while a restore is unfinished, and Restored afterwards, to the backup's sum.
	Restoring bool   `json:"restoring,omitempty"`
	Restored  string `json:"restored,omitempty"`
	// Change is set in place of KeyCheck while the key is being replaced.
	Change *keyChange `json:"keyChange,omitempty"`
	// FormerKeyChecks are those of the keys that have been replaced.
	FormerKeyChecks []string `json:"formerKeyChecks,omitempty"`
}

// errMarkMoved means that a write was refused only because the mark has been written since it was last checked.
var errMarkMoved = errors.New("the store's format or key has changed")

func (m mark) checkUsable(format int) error {
	if m.Restoring {
		return errors.New("a restore into this store has not finished; wait for it, or begin it again")
	}
	if m.Format > format {
		return fmt.Errorf("%w (it has %d, this release knows %d); run the release that wrote it, or a later one", ErrFormat, m.Format, format)
	}
	return nil
}

// checkReplaced returns ErrResealed if any key is being replaced, or this one has been. The key may be nil.
func (m mark) checkReplaced(key *sealer) error {
	switch {
	case m.Change != nil:
		return fmt.Errorf("%w only in part so far; to finish that, start the server with the old key as --seal-key "+
			"and the new one as --new-seal-key", ErrResealed)
	case key != nil && slices.Contains(m.FormerKeyChecks, key.check()):
		return fmt.Errorf("%w, and this server has the old one; start it with the new key as --new-seal-key", ErrResealed)
	}
	return nil
}

func (m mark) checkKey(key *sealer, path string) error {
	if err := m.checkReplaced(key); err != nil || key.check() == m.KeyCheck {
		return err
	}
	return fmt.Errorf("%s is not the key that sealed this store; copy the right one from the server that made the store", path)
}

// whyRefused says what has become of a mark that a write depended on.
func (s *Store) whyRefused(ctx context.Context) error {
	if s.sealer == nil { // Only Reseal has no key of its own.
		return errMarkMoved
	}
	found, _, _ := s.readMark(ctx)
	return cmp.Or(found.checkReplaced(s.sealer), fmt.Errorf("%w; upgrade this server", ErrFormat))
}

// readMark returns the mark and its version, which is 0 for a new store.
func (s *Store) readMark(ctx context.Context, opts ...clientv3.OpOption) (found mark, version int64, err error) {
	resp, err := s.get(ctx, formatKey, opts...)
	if err != nil || len(resp.Kvs) == 0 {
		return found, 0, err
	}
	if err := json.Unmarshal(resp.Kvs[0].Value, &found); err != nil {
		return found, 0, fmt.Errorf("etcd's key %s is not a Lockstep format mark: %w", formatKey, err)
	}
	return found, resp.Kvs[0].ModRevision, nil
}

// checkFormat marks a new store, or makes sure that this release and this seal key fit an old one.
func (s *Store) checkFormat(ctx context.Context, cfg Config) error {
	found, version, err := s.readMark(ctx)
	if err != nil {
		return err
	}
	if version == 0 && cfg.Existing {
		return ErrEmpty
	} else if version == 0 {
		if err := s.markNew(ctx, cfg); err != nil {
			return err
		}
		return s.checkFormat(ctx, cfg)
	}
	if err := cmp.Or(found.checkUsable(cfg.Format), found.checkReplaced(nil)); err != nil {
		return err
	}
	s.sealer, err = loadSealer(cfg.SealKeyFile)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the store is sealed, but its key file %s is missing; copy it from the server that made the store", cfg.SealKeyFile)
	}
	if err != nil {
		return err
	}
	if err := found.checkKey(s.sealer, cfg.SealKeyFile); err != nil {
		return err
	}
	s.format = cfg.Format
	s.formatVersion.Store(version)
	return nil
}

// Upgrade marks the store with the caller's format, if it has an earlier one. That ends the writes of every server of an
// earlier release, so it must come before the first write in the new format. Open does not, since a full store can be read.
// It also ends the leases from before the mark on the keys with a prefix, since such a server would otherwise keep its locks
// and its nodes.
func (s *Store) Upgrade(ctx context.Context, leases string) error {
	for {
		found, version, err := s.readMark(ctx)
		switch {
		case err != nil:
			return err
		case found.Format > s.format:
			return fmt.Errorf("%w; upgrade this server", ErrFormat)
		case found.checkReplaced(s.sealer) != nil:
			return found.checkReplaced(s.sealer)
		case found.Restoring || found.KeyCheck != s.sealer.check():
			return errors.New("etcd no longer holds the store that this server opened; start the server again")
		}
		if s.formatVersion.Store(version); found.Format == s.format {
			return s.revokeUpTo(ctx, leases, version) // Whoever marked it may have died before this.
		}
		found.Format = s.format
		if err := s.replaceMark(ctx, found); err != nil && !errors.Is(err, errOtherRestore) { // Another server may be at it too.
			return err
		}
	}
}

func (s *Store) markNew(ctx context.Context, cfg Config) error {
	if err := createKeyFile(cfg.SealKeyFile); err != nil {
		return err
	}
	sealer, err := loadSealer(cfg.SealKeyFile)
	if err != nil {
		return err
	}
	value, err := json.Marshal(mark{Format: cfg.Format, KeyCheck: sealer.check()})
	if err != nil {
		return err
	}
	_, err = repeat(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.TxnResponse, error) {
		return etcd.Txn(ctx).If(unchanged(formatKey, 0)).Then(clientv3.OpPut(formatKey, string(value))).Commit()
	})
	if err != nil {
		return fmt.Errorf("setting up the store: %w", err)
	}
	return nil
}
