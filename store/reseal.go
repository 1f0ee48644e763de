package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
)

// ErrResealed means that the store's seal key has been replaced, or is being replaced.
var ErrResealed = errors.New("the seal key has been replaced")

// Resealing is a change of the seal key. The old key is that of the Config.
type Resealing struct {
	NewKeyFile string
	// Leases is the prefix of the keys whose leases are ended, so that their servers stop.
	Leases string
	// Convert returns a value as it is to be stored under the new key. It gets values that it has converted before too.
	Convert func(item Item, from, to Sealer) ([]byte, error)

	// interrupt is called before each step that changes anything. Tests end the change with it.
	interrupt func() error
}

// keyChange is in the mark while the key is being replaced. It has the checks of both keys.
type keyChange struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// resealer is one run of a Resealing.
type resealer struct {
	Resealing
	cfg      Config
	store    *Store
	from, to *sealer
}

// Reseal seals a store anew with another key, and says whether there was anything left to do.
//
// It first marks the store, which ends the writes of all who have it open, and makes Open refuse it. So a change that is cut
// short can only be begun again. Any number of servers may be at the same change together.
func Reseal(ctx context.Context, cfg Config, change Resealing) (changed bool, err error) {
	r := &resealer{Resealing: change, cfg: cfg, store: newStore(cfg)}
	if r.to, err = loadSealer(change.NewKeyFile); errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("the new seal key %[1]s does not exist; make it with `(umask 077; set -C; openssl rand -hex 32 > %[1]s)`, "+
			"or if the key has been replaced already, leave out --new-seal-key", change.NewKeyFile)
	} else if errors.Is(err, errNotAKey) {
		return false, fmt.Errorf("%s %w; make a new one with `openssl rand -hex 32`", change.NewKeyFile, errNotAKey)
	} else if err != nil {
		return false, err
	}
	r.store.life = ctx
	if err := r.store.connect(ctx, cfg); err != nil {
		return false, err
	}
	changed, err = r.run(ctx)
	r.store.disconnect()
	if err == nil && changed && cfg.Dir != "" {
		err = adoptCopy(cfg.Dir, r.step)
	}
	return changed, err
}

func (r *resealer) step() error {
	if r.interrupt == nil {
		return nil
	}
	return r.interrupt()
}

func (r *resealer) run(ctx context.Context) (changed bool, err error) {
	for {
		found, version, err := r.store.readMark(ctx)
		if err != nil {
			return false, err
		}
		if done, err := r.check(found, version); done || err != nil {
			return changed, err
		}
		r.store.formatVersion.Store(version)
		if err = r.begin(ctx, found); err == nil {
			err = r.finish(ctx, found)
		}
		if !overtaken(err) {
			return true, err
		}
		changed = true
	}
}

// check says whether the store has the new key already, or else loads the old one.
func (r *resealer) check(found mark, version int64) (done bool, err error) {
	if version == 0 {
		return false, ErrEmpty
	} else if err := found.checkUsable(r.cfg.Format); err != nil {
		return false, err
	}
	r.from, err = loadSealer(r.cfg.SealKeyFile)
	switch to := r.to.check(); {
	case found.KeyCheck == to && err == nil && r.from.check() == to && len(found.FormerKeyChecks) == 0:
		return false, fmt.Errorf("%s is the key that the store has; give another, or leave out --new-seal-key", r.NewKeyFile)
	case found.KeyCheck == to:
		return true, nil
	case slices.Contains(found.FormerKeyChecks, to):
		return false, fmt.Errorf("%s is a key that this store has had before; give a new one, or leave out --new-seal-key", r.NewKeyFile)
	case err != nil:
		return false, fmt.Errorf("%w; to replace the key, pass the old one with --seal-key too", err)
	case found.Change == nil:
		return false, found.checkKey(r.from, r.cfg.SealKeyFile)
	case found.Change.From != r.from.check():
		return false, fmt.Errorf("%s is not the key that is being replaced; pass the old key with --seal-key", r.cfg.SealKeyFile)
	case r.from.check() == to, found.Change.To != to && r.store.member == nil: // An embedded member is only copied.
		return false, fmt.Errorf("%s is not the key that the store is being sealed with; pass --new-seal-key with the same key as before",
			r.NewKeyFile)
	}
	return false, nil
}

// begin marks the store. That mark has no check of a key, so that earlier releases refuse it too.
func (r *resealer) begin(ctx context.Context, found mark) error {
	if change := (keyChange{From: r.from.check(), To: r.to.check()}); found.Change == nil || *found.Change != change {
		if err := r.checkRoom(ctx); err != nil {
			return fmt.Errorf("the seal key cannot be replaced now: %w", err)
		}
		found.Format, found.KeyCheck, found.Change = r.cfg.Format, "", &change
		if err := r.replaceMark(ctx, r.store, found); err != nil {
			return err
		}
	}
	if err := r.step(); err != nil {
		return err
	}
	return r.store.revokeUpTo(ctx, r.Leases, 0)
}

func (r *resealer) finish(ctx context.Context, found mark) error {
	r.store.log.Info("sealing the store with the new key; if this is cut short, start the server again in the same way")
	found.Format, found.KeyCheck, found.Change = r.cfg.Format, r.to.check(), nil
	found.FormerKeyChecks = append(found.FormerKeyChecks, r.from.check())
	if r.store.member != nil {
		return r.intoCopy(ctx, found)
	}
	return r.inPlace(ctx, found)
}

func (r *resealer) replaceMark(ctx context.Context, s *Store, m mark) error {
	if err := r.step(); err != nil {
		return err
	}
	return s.replaceMark(ctx, m)
}

// ReplaceKeyFile gives a file the key in another, if it has a key that the store has had before. It keeps that key beside
// the file, since earlier backups need it, and returns where. Otherwise it returns "".
func (s *Store) ReplaceKeyFile(ctx context.Context, path, newKeyFile string) (kept string, err error) {
	old, unreadable := loadSealer(path)
	found, _, err := s.readMark(ctx)
	if err != nil || unreadable != nil || !slices.Contains(found.FormerKeyChecks, old.check()) {
		return "", err
	}
	kept = path + ".old-" + old.check()[:8]
	if err := copyKeyFile(path, kept); err != nil {
		return "", err
	}
	return kept, copyKeyFile(newKeyFile, path)
}
