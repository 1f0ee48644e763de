package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const (
	defaultQuota = 4 << 30
	// stalledSeconds is how long a starting member may apply nothing before it is given up.
	stalledSeconds = 60
)

// embedded is the etcd member that runs in this process.
type embedded struct {
	dir    string
	quota  int64
	log    *slog.Logger
	etcd   *embed.Etcd
	client *clientv3.Client
	leases etcdserverpb.LeaseClient

	// serving is false while the member starts and while it closes. Its errors are then not logged: a start that fails
	// returns one error, and those of closing mean nothing.
	serving atomic.Bool
	// life ends, with the cause, when the member cannot go on.
	life context.Context
	fail context.CancelCauseFunc
}

// startEmbedded returns once the member serves.
func startEmbedded(ctx context.Context, cfg Config, log *slog.Logger) (*embedded, error) {
	if err := settleCopy(cfg.Dir, func() error { return nil }); err != nil {
		return nil, err
	}
	if err := inspect(cfg.Dir); err != nil {
		return nil, err
	}
	_, err := os.Stat(datadir.ToMemberDir(cfg.Dir))
	isNew := errors.Is(err, fs.ErrNotExist)

	m := &embedded{dir: cfg.Dir, quota: cmp.Or(cfg.Quota, defaultQuota), log: log}
	m.life, m.fail = context.WithCancelCause(context.Background())
	if err := m.start(ctx); err != nil {
		if isNew {
			// Half of a new member would take up the disk, and pass for a damaged store at the next start.
			_ = os.RemoveAll(datadir.ToMemberDir(cfg.Dir))
		}
		return nil, err
	}
	m.client = v3client.New(m.etcd.Server)
	m.leases = adapter.LeaseServerToLeaseClient(v3rpc.NewLeaseServer(m.etcd.Server))
	m.serving.Store(true)
	context.AfterFunc(m.life, func() {
		if cfg.Failed == nil {
			log.Error("the embedded etcd has stopped", "error", context.Cause(m.life))
			return
		}
		cfg.Failed(context.Cause(m.life))
	})
	return m, nil
}

func (m *embedded) config() *embed.Config {
	c := embed.NewConfig()
	c.Dir = m.dir
	c.ListenClientUrls, c.ListenPeerUrls = nil, nil
	c.QuotaBackendBytes = m.quota
	// A lone member waits out an election timeout at each start, and has no peer to be patient with. Quicker ticks
	// would be most of what an idle server does.
	c.TickMs, c.ElectionMs = 50, 250
	// The raft log is held in memory between snapshots, and no follower needs it.
	c.SnapshotCount, c.SnapshotCatchUpEntries = 1000, 10
	onlyErrors := zap.LevelEnablerFunc(func(level zapcore.Level) bool { return level == zap.ErrorLevel })
	encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{MessageKey: "msg"})
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(
		zapcore.NewCore(encoder, zapcore.AddSync(m), onlyErrors), zap.WithPanicHook(m), zap.WithFatalHook(m)))
	return c
}

func (m *embedded) start(ctx context.Context) error {
	started := make(chan *embed.Etcd, 1)
	go func() {
		defer func() {
			if p := recover(); p != nil {
				m.fail(m.diagnose(fmt.Errorf("%v", p)))
			}
		}()
		etcd, err := embed.StartEtcd(m.config())
		if err != nil {
			m.fail(m.diagnose(err))
			return
		}
		started <- etcd
	}()
	select {
	case m.etcd = <-started:
	case <-m.life.Done():
		return context.Cause(m.life)
	}
	// Ticks are counted in place of time, so that a process that was frozen for a while does not give up.
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var applied uint64
	for stalled := 0; stalled < stalledSeconds; stalled++ {
		select {
		case <-m.etcd.Server.ReadyNotify():
			return nil
		case <-m.life.Done():
			return context.Cause(m.life)
		case <-ctx.Done():
			m.close()
			return ctx.Err()
		case <-ticker.C:
		}
		if now := m.etcd.Server.AppliedIndex(); now != applied {
			applied, stalled = now, 0
		}
	}
	return m.diagnose(fmt.Errorf("its start made no progress for %d s", stalledSeconds))
}

// close stops the member. One that has failed never finishes stopping, and is left as it is.
func (m *embedded) close() {
	m.serving.Store(false)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		if m.client != nil {
			_ = m.client.Close() // It reports only its own cancellation.
		}
		m.etcd.Close()
	}()
	select {
	case <-closed:
	case <-m.life.Done():
	}
}

// OnWrite takes the place of the panic or the exit with which etcd ends after an error that it cannot survive. It never
// returns, since etcd's code after that point assumes that the error did not happen.
func (m *embedded) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	err := errors.New(entry.Message)
	for _, field := range fields {
		if cause, ok := field.Interface.(error); ok {
			err = fmt.Errorf("%w: %w", err, cause)
		}
	}
	m.fail(m.diagnose(err))
	select {}
}

// Write passes one line of the member's log on.
func (m *embedded) Write(line []byte) (int, error) {
	// A new member looks for its storage version before its first commit has written one, and finds it a moment later.
	if m.serving.Load() && m.life.Err() == nil && !strings.Contains(string(line), "missing term information") {
		m.log.Error("embedded etcd", "said", strings.TrimSpace(string(line)))
	}
	return len(line), nil
}
