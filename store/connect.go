package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const defaultQuota = 4 << 30

func (s *Store) connect(ctx context.Context, cfg Config) error {
	if (cfg.Dir == "") == (len(cfg.Endpoints) == 0) {
		return errors.New("a store needs either a directory or etcd endpoints")
	}
	if cfg.Dir != "" {
		return s.embed(ctx, cfg)
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: cfg.Endpoints, TLS: cfg.TLS, Username: cfg.Username, Password: cfg.Password,
		DialTimeout: 5 * time.Second, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
		Logger: zap.NewNop(),
	})
	if err == nil {
		s.client = client
		if _, err = s.get(ctx, formatKey); err == nil {
			return nil
		}
		// The client waits for a connection until time is up. A call that does not wait says why there is none.
		probe, cancel := context.WithTimeout(ctx, time.Second)
		_, cause := etcdserverpb.NewKVClient(client.ActiveConnection()).Range(probe, &etcdserverpb.RangeRequest{Key: []byte(formatKey)})
		cancel()
		if status.Code(cause) == codes.Unavailable {
			err = errors.New(status.Convert(cause).Message())
		}
		s.disconnect()
	}
	return fmt.Errorf("cannot reach etcd at %s: %w; check the addresses, the TLS files and that a majority of its members is up",
		strings.Join(cfg.Endpoints, ","), err)
}

func (s *Store) embed(ctx context.Context, cfg Config) error {
	c := embed.NewConfig()
	c.Dir = cfg.Dir
	c.ListenClientUrls, c.ListenPeerUrls = nil, nil
	c.QuotaBackendBytes = cmp.Or(cfg.Quota, defaultQuota)
	// A lone member waits out an election timeout at each start, and has no peer to be patient with.
	c.TickMs, c.ElectionMs = 20, 100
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
	s.closing.Store(true)
	_ = s.client.Close() // It reports only its own cancellation.
	if s.member != nil {
		s.member.Close()
	}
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
