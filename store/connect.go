package store

import (
	"context"
	"errors"
)

func (s *Store) connect(ctx context.Context, cfg Config) (err error) {
	if (cfg.Dir == "") == (len(cfg.Endpoints) == 0) {
		return errors.New("a store needs either a directory or etcd endpoints")
	}
	if cfg.Dir != "" {
		s.member, err = startEmbedded(ctx, cfg, s.log)
		return err
	}
	s.cluster, err = joinCluster(ctx, cfg, s.log)
	return err
}

func (s *Store) disconnect() {
	if s.cluster != nil {
		s.cluster.close()
		return
	}
	s.member.close()
}
