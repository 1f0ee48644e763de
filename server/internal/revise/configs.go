package revise

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// configCache holds stored configs in decoded form, so that changing one does not read all the others again.
type configCache struct {
	store   *store.Store
	mu      sync.Mutex
	decoded map[string]*renderer.Config // by the digest of the body
}

// Configs decodes stored configs.
func (r *Reviser) Configs(ctx context.Context, records []*record.Config) ([]*renderer.Config, error) {
	return r.configs.load(ctx, records, nil)
}

// load decodes configs, except those that are given already, by name.
func (c *configCache) load(ctx context.Context, records []*record.Config, given map[string]*renderer.Config) ([]*renderer.Config, error) {
	configs := make([]*renderer.Config, len(records))
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(8)
	for i, rec := range records {
		digest := rec.GetBody().GetDigest()
		if configs[i] = given[rec.GetName()]; configs[i] == nil {
			c.mu.Lock()
			configs[i] = c.decoded[digest]
			c.mu.Unlock()
		}
		if configs[i] != nil {
			continue
		}
		workers.Go(func() (err error) {
			if configs[i], err = decode(ctx, c.store, rec); err == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.decoded[digest] = configs[i]
			}
			return err
		})
	}
	return configs, workers.Wait()
}

func decode(ctx context.Context, s *store.Store, rec *record.Config) (*renderer.Config, error) {
	config := &renderer.Config{}
	body, err := s.Blob(ctx, rec.GetBody().GetDigest())
	if err == nil {
		err = config.UnmarshalBinary(body)
	}
	if err != nil {
		return nil, fmt.Errorf("stored config %s: %w", rec.GetName(), err)
	}
	return config, nil
}

// keep forgets all but the given configs.
func (c *configCache) keep(records map[string]*record.Config) {
	wanted := make(map[string]bool, len(records))
	for _, rec := range records {
		wanted[rec.GetBody().GetDigest()] = true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.decoded, func(digest string, _ *renderer.Config) bool { return !wanted[digest] })
}
