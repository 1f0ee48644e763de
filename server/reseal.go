package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// openStore first replaces the seal key, if the server was told to. It says whether that took any work.
func (s *server) openStore(ctx context.Context, cfg store.Config) (resealed bool, err error) {
	newKey := s.cfg.NewSealKeyFile
	if newKey != "" {
		resealed, err = store.Reseal(ctx, cfg, state.Resealing(newKey))
		if errors.Is(err, store.ErrEmpty) && !cfg.Existing {
			return false, errors.New("there is no store here whose key could be replaced; check --data-dir and --etcd, or leave out --new-seal-key")
		} else if err != nil {
			return false, err
		}
		cfg.SealKeyFile = newKey
	}
	if s.store, err = store.Open(ctx, cfg); err != nil || newKey == "" {
		return resealed, err
	}
	kept, err := s.store.ReplaceKeyFile(ctx, s.path("seal.key"), newKey)
	if err != nil {
		s.store.Close()
		return false, fmt.Errorf("putting the new key in %s: %w; mend that, and start the server again in the same way", s.path("seal.key"), err)
	}
	if kept != "" {
		s.log.Info(s.path("seal.key")+" has the new key now; earlier backups need the old one", "old", kept)
	}
	s.log.Warn("the store is sealed with the new key; keep that safe, take a backup, leave out --new-seal-key, "+
		"and move the new key to the file that --seal-key names", "key", newKey)
	return resealed, nil
}

func (s *server) auditResealing(ctx context.Context) error {
	return s.state.Update(ctx, func(_ *fleet.Fleet, tx *state.Tx) error {
		tx.Audit("a server", "replace the seal key")
		return nil
	})
}
