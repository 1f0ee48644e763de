package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/kube"
	"github.com/lockstep-fleet/lockstep/server/internal/notify"
	"github.com/lockstep-fleet/lockstep/server/internal/restore"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

type server struct {
	cfg     Config
	log     *slog.Logger
	store   *store.Store
	state   *state.State
	reviser *revise.Reviser
	joins   *identity.Joins
	epochs  *restore.Epochs
	cluster *kube.Cluster // nil if there is none
	id      string
	peers   *peers // nil with an embedded etcd
	leading atomic.Bool
	// receivers are the goroutines that wait for a message on a user's stream.
	receivers sync.WaitGroup
	// stopping says whether Run has been asked to end.
	stopping func() bool
	// abort makes Run return an error.
	abort context.CancelCauseFunc
	// storeFailed gets the error at which the embedded etcd gave up.
	storeFailed chan error
}

// Run serves until ctx ends, and then returns nil.
func Run(ctx context.Context, cfg Config) error {
	s := &server{cfg: cfg, log: cfg.Logger}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	life, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	s.abort, s.stopping = abort, func() bool { return ctx.Err() != nil }
	if err := s.runWhileStoreLives(life); ctx.Err() == nil || cfg.RestoreOnly && err != nil { // A restore that was cut short is no success.
		return cmp.Or(context.Cause(life), err)
	}
	return nil
}

func (s *server) run(ctx context.Context) error {
	if s.cfg.DataDir == "" {
		return errors.New("the server needs a data directory; pass --data-dir")
	}
	if s.cfg.RestoreOnly && s.cfg.RestoreFile == "" {
		return errors.New("--restore-only needs --restore FILE")
	}
	if s.cfg.NewSealKeyFile != "" && s.cfg.RestoreFile != "" {
		return errors.New("--new-seal-key does not go with --restore; restore with --restore-only first, and then replace the key")
	}
	storage, err := s.storeConfig()
	if err != nil {
		return err
	}
	var backup *store.Backup
	if s.cfg.RestoreFile != "" {
		if backup, err = s.openBackup(storage); err != nil {
			return err
		}
		defer backup.Close()
	}
	if err := os.MkdirAll(s.cfg.DataDir, 0o700); err != nil {
		return fmt.Errorf("making the data directory: %w", err)
	}
	unlock, err := disk.Lock(s.path("lock"))
	if errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("another server is running on %s; stop it, or give this one a --data-dir of its own", s.cfg.DataDir)
	} else if err != nil {
		return err
	}
	defer unlock()

	if backup != nil && s.cfg.RestoreOnly {
		return s.restore(ctx, backup, storage)
	}
	if s.cfg.Kubeconfig != "" {
		if s.cluster, err = kube.Connect(s.cfg.Kubeconfig); err != nil {
			return err
		}
	}
	ports, err := s.listen(ctx)
	if err != nil {
		return err
	}
	defer ports.close()

	if backup != nil {
		if err := s.restore(ctx, backup, storage); err != nil {
			return err
		}
	}
	resealed, err := s.openStore(ctx, storage)
	if errors.Is(err, store.ErrEmpty) {
		return s.otherFleet()
	} else if err != nil {
		return err
	}
	defer s.store.Close()
	s.state = state.New(s.store)
	s.state.RecordNews = notify.RecordAll
	s.reviser = revise.New(s.state, s.store)

	// The mirror outlives all that uses it, and the lease ends before the streams do: that marks all of this server's
	// nodes offline in one write, and hands leadership over at once.
	defer start(context.WithoutCancel(ctx), s.state.Mirror)()
	if s.id, err = s.identity(); err != nil {
		return err
	}
	lease, err := s.takeLease(ctx)
	if err != nil {
		return err
	}
	endTenure := start(ctx, func(ctx context.Context) { s.holdLease(ctx, lease) })
	defer endTenure()

	if err := s.setUp(ctx); err != nil {
		return err
	}
	if resealed {
		if err := s.auditResealing(ctx); err != nil {
			return err
		}
	}
	return s.serve(ctx, ports, endTenure)
}

// start runs a task. The function that it returns stops the task and waits for it.
func start(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// setUp loads the CA, and gives a new store one, along with its first revision.
func (s *server) setUp(ctx context.Context) error {
	if err := s.loadAuthorities(ctx); err != nil {
		return err
	}
	s.joins = identity.NewJoins(s.state)
	s.epochs = &restore.Epochs{State: s.state}
	s.reviser.NameWith(s.state.Authorities().GetNamesKey())
	return s.reviser.Bootstrap(ctx)
}

func (s *server) path(name string) string { return filepath.Join(s.cfg.DataDir, name) }

// ports are opened before anything is written, so that a taken one stops the server at once.
type ports struct{ grpc, http, ignition net.Listener }

func (s *server) listen(ctx context.Context) (p ports, err error) {
	config := net.ListenConfig{KeepAliveConfig: wire.Probes}
	if s.cfg.Listen == "" {
		return p, errors.New("the server needs an address; pass --listen HOST:PORT")
	}
	if p.grpc, err = config.Listen(ctx, "tcp", s.cfg.Listen); err != nil {
		return p, fmt.Errorf("%w; choose another address with --listen", err)
	}
	if s.cfg.MetricsListen != "" {
		if p.http, err = config.Listen(ctx, "tcp", s.cfg.MetricsListen); err != nil {
			p.close()
			return p, fmt.Errorf("%w; choose another address with --metrics-listen", err)
		}
	}
	if s.cfg.Ignition.Listen != "" {
		if p.ignition, err = config.Listen(ctx, "tcp", s.cfg.Ignition.Listen); err != nil {
			p.close()
			return p, fmt.Errorf("%w; choose another address with --ignition-listen", err)
		}
	}
	return p, nil
}

func (p ports) close() {
	for _, l := range []net.Listener{p.grpc, p.http, p.ignition} {
		if l != nil {
			_ = l.Close() // Its server may have closed it.
		}
	}
}
