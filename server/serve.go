package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/budget"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/admin"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/session"
)

const (
	// stopGrace is how long calls in progress may take to finish when the server stops.
	stopGrace = 500 * time.Millisecond
	// readyEvery is how often the gRPC health status is renewed.
	readyEvery = 2 * time.Second
	// renewEvery is how soon the admin's certificate is put right once the clock has been.
	renewEvery = 10 * time.Second
)

// serve answers calls until ctx ends. It calls endTenure before it ends the streams.
func (s *server) serve(ctx context.Context, ports ports, endTenure func()) error {
	addresses, err := s.addresses(ports.grpc)
	if err != nil {
		return err
	}
	firstBoot, err := s.firstBoot(ports)
	if err != nil {
		return err
	}
	if err := s.meetPeers(ctx, ports.grpc); err != nil {
		return err
	}
	calls := grpcprom.NewServerMetrics(grpcprom.WithServerHandlingTimeHistogram())
	sessions := newSessionCounter()
	secure := tlsConfig(s.authoritiesFor, s.hosts(addresses))
	scraped, asked := s.gatherers(secure, calls, sessions)
	api := grpc.NewServer(append(s.interceptors(calls, sessions),
		grpc.Creds(newOrderlyTLS(secure)),
		grpc.ConnectionTimeout(wire.NodeHandshake),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: wire.LastPing, Timeout: wire.Patience}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.MaxConcurrentStreams(256),
		// TLS has a read buffer already.
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(wire.WriteBuffer),
		grpc.StaticStreamWindowSize(wire.Window), grpc.StaticConnWindowSize(wire.Window),
		grpc.WaitForHandlers(true),
		grpc.ForceServerCodecV2(budget.Codec()),
	)...)
	nodes, status := session.New(s.state, s.store, s.joins, s.cluster, s.log), health.NewServer()
	pb.RegisterAdminServiceServer(api, admin.New(s.state, s.store, s.reviser, firstBoot, asked))
	pb.RegisterNodeServiceServer(api, nodes)
	healthpb.RegisterHealthServer(api, liveHealth{status, s})
	reflection.Register(api)

	var serving sync.WaitGroup
	defer s.receivers.Wait()
	defer nodes.Close()
	defer serving.Wait()
	failed := make(chan error, 3)
	serving.Go(func() { failed <- api.Serve(ports.grpc) })
	defer func() {
		status.Shutdown()
		endTenure()
		defer time.AfterFunc(stopGrace, api.Stop).Stop()
		api.GracefulStop()
	}()
	if ports.http != nil {
		web := &http.Server{Handler: s.handler(scraped), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
		serving.Go(func() { failed <- web.Serve(ports.http) })
		defer func() { _ = web.Close() }()
	}
	if firstBoot != nil {
		web := s.firstBootServer(firstBoot, addresses)
		serving.Go(func() { failed <- web.ServeTLS(ports.ignition, "", "") })
		defer func() { _ = web.Close() }()
		s.log.Info("serving first boot", "url", firstBoot.URL())
	}

	s.reportHealth(ctx, status)
	adminChanged, stopWatching := s.state.WatchUser(fleet.AdminUser)
	defer stopWatching()
	if err := s.writeAdminFiles(ctx, addresses); err != nil {
		return fmt.Errorf("writing the admin's credentials: %w", err)
	}
	s.log.Info("serving", "address", ports.grpc.Addr().String(), "config", s.path("admin.yaml"))
	if s.cfg.Ready != nil {
		s.cfg.Ready(Addresses{GRPC: local(ports.grpc), Metrics: local(ports.http), Ignition: local(ports.ignition)})
	}
	check, renew := time.Tick(readyEvery), time.Tick(renewEvery)
	rewrite := func() {
		if err := s.writeAdminFiles(ctx, addresses); err != nil {
			s.log.Warn("cannot bring the admin's files up to date", "error", err)
		}
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-check:
			s.reportHealth(ctx, status)
			if s.peers.refresh(ctx, time.Now()) {
				rewrite()
			}
		case <-adminChanged:
			rewrite()
		case <-renew:
			rewrite()
		}
	}
}

func (s *server) handler(metrics prometheus.Gatherer) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := s.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		if err := s.store.Full(); err != nil { // A load balancer must go on passing reads and backups.
			fmt.Fprintln(w, "read-only:", err)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	if s.cfg.Profiling {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	return mux
}
