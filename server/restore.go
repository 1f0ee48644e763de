package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/restore"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const afterRestore = "every pool is paused, tokens are void, users are suspended and admin.yaml is new; " +
	"what was applied, created, revoked or deleted since must be done again"

// openBackup checks the backup that the server is to start from, and writes nothing.
func (s *server) openBackup(cfg store.Config) (*store.Backup, error) {
	backup, err := store.OpenBackup(s.cfg.RestoreFile, cfg)
	if err != nil {
		return nil, err
	}
	if err := s.checkLabel(backup.Label); err != nil {
		backup.Close()
		return nil, err
	}
	// Later starts would find that key first.
	if own := s.path("seal.key"); cfg.Dir != "" && own != cfg.SealKeyFile && exists(own) {
		cfg.SealKeyFile = own
		again, err := store.OpenBackup(s.cfg.RestoreFile, cfg)
		if err != nil {
			backup.Close()
			return nil, fmt.Errorf("%s is not the backup's key; move it away, or pass an empty --data-dir", own)
		}
		again.Close()
	}
	return backup, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// restore fills the store from a backup. A second start with the same backup changes nothing.
func (s *server) restore(ctx context.Context, backup *store.Backup, cfg store.Config) error {
	restored, err := backup.Restore(ctx, cfg, func(st *store.Store) error {
		authorities, err := state.New(st).ReadAuthorities(ctx)
		if err == nil && len(authorities.All) == 0 {
			err = errors.New("the backup has no CA")
		}
		if err == nil { // With that in the data directory, a start on the wrong etcd is refused.
			err = disk.Write(s.path("ca.crt"), authorities.Bundle.Encode(), 0o644)
		}
		if authorities.Rotating() {
			s.log.Warn("the backup was taken while the CA was being replaced, so the old CA is trusted again until `lockstep ca finish`")
		}
		return cmp.Or(err, state.Rewrite(ctx, st, func(f *fleet.Fleet, tx *state.Tx) error {
			restore.FromBackup(f, tx, backup.Time)
			return nil
		}))
	})
	switch {
	case errors.Is(err, store.ErrNotEmpty) && cfg.Dir != "":
		return fmt.Errorf("%s holds a fleet, which a restore does not overwrite; to go on with that fleet, leave out --restore, "+
			"and to replace it, move it away or pass an empty --data-dir", s.cfg.DataDir)
	case errors.Is(err, store.ErrNotEmpty):
		return errors.New("this etcd holds a fleet, which a restore does not overwrite; to go on with that fleet, leave out --restore, " +
			"and to replace it, stop every server and run `etcdctl del --prefix /lockstep/`")
	case err != nil:
		return fmt.Errorf("restoring %s: %w", s.cfg.RestoreFile, err)
	case restored:
		s.log.Warn("restored a backup; "+afterRestore, "taken", backup.Time.Format(time.RFC3339))
	case s.cfg.RestoreOnly:
		return errors.New("this backup has been restored here before, and the fleet may have gone on since; to restore it again, use a new store")
	default:
		s.log.Warn("this backup has been restored here before, so the fleet goes on from where it is; leave out --restore")
	}
	if cfg.Dir == "" {
		return nil
	}
	// Later starts look for the key here.
	key, err := os.ReadFile(cfg.SealKeyFile)
	if err == nil {
		err = disk.Create(s.path("seal.key"), key, 0o600)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
