package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const defaultQuota = 4 << 30

func (s *Store) connect(ctx context.Context, cfg Config) (err error) {
	if (cfg.Dir == "") == (len(cfg.Endpoints) == 0) {
		return errors.New("a store needs either a directory or etcd endpoints")
	}
	if cfg.Dir != "" {
		return s.embed(ctx, cfg)
	}
	s.cluster, err = joinCluster(ctx, cfg, s.log)
	return err
}

func (s *Store) embed(ctx context.Context, cfg Config) error {
	c := embed.NewConfig()
	c.Dir = cfg.Dir
	c.ListenClientUrls, c.ListenPeerUrls = nil, nil
	c.QuotaBackendBytes = cmp.Or(cfg.Quota, defaultQuota)
	// A lone member waits out an election timeout at each start, and has no peer to be patient with. Quicker ticks
	// would be most of what an idle server does.
	c.TickMs, c.ElectionMs = 50, 250
	// The raft log is held in memory between snapshots, and no follower needs it.
	c.SnapshotCount, c.SnapshotCatchUpEntries = 1000, 10
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(
		zapcore.NewJSONEncoder(zapcore.EncoderConfig{MessageKey: "msg"}),
		zapcore.AddSync(logWriter{s.log, &s.closing}), zap.ErrorLevel)))
	member, err := embed.StartEtcd(c)
	if err != nil {
		return fmt.Errorf("starting etcd in %s: %w", cfg.Dir, err)
	}
	select {
	case <-member.Server.ReadyNotify():
	case <-ctx.Done():
		member.Close()
		return ctx.Err()
	}
	s.member, s.client = member, v3client.New(member.Server)
	return nil
}

func (s *Store) disconnect() {
	if s.cluster != nil {
		s.cluster.close()
		return
	}
	s.closing.Store(true)
	_ = s.client.Close() // It reports only its own cancellation.
	s.member.Close()
}

// logWriter passes the member's errors on, except those that closing it causes.
type logWriter struct {
	log     *slog.Logger
	closing *atomic.Bool
}

func (w logWriter) Write(line []byte) (int, error) {
	// A new member looks for its storage version before its first commit has written one, and finds it a moment later.
	if !w.closing.Load() && !strings.Contains(string(line), "missing term information") {
		w.log.Error("embedded etcd", "said", strings.TrimSpace(string(line)))
	}
	return len(line), nil
}
