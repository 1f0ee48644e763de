package server

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/store"
)

// ready says why this server cannot serve just now, if it cannot. Over a full etcd it serves, with or without a lease:
// reads and backups work, and no other server could do more.
func (s *server) ready(ctx context.Context) error {
	if err := s.store.Reachable(); err != nil {
		return err
	}
	if _, err := s.state.Lease(); err != nil && !errors.Is(err, store.ErrFull) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readyEvery)
	defer cancel()
	return s.state.Sync(ctx)
}

func (s *server) health(ctx context.Context) healthpb.HealthCheckResponse_ServingStatus {
	if s.ready(ctx) != nil {
		return healthpb.HealthCheckResponse_NOT_SERVING
	}
	return healthpb.HealthCheckResponse_SERVING
}

func (s *server) reportHealth(ctx context.Context, status *health.Server) {
	now := s.health(ctx)
	for _, service := range []string{"", pb.AdminService_ServiceDesc.ServiceName, pb.NodeService_ServiceDesc.ServiceName} {
		status.SetServingStatus(service, now)
	}
}

// liveHealth asks etcd whenever a check names a service, because clients choose their server by the answer. A check that
// names none is answered from memory: it is the ping that a client sends every few seconds.
type liveHealth struct {
	*health.Server
	server *server
}

func (h liveHealth) Check(ctx context.Context, req *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	resp, err := h.Server.Check(ctx, req)
	if err != nil || req.GetService() == "" {
		return resp, err
	}
	return &healthpb.HealthCheckResponse{Status: h.server.health(ctx)}, nil
}

func needsStore(method string) bool {
	return strings.HasPrefix(method, "/lockstep.") && method != pb.AdminService_GetVersion_FullMethodName &&
		method != pb.AdminService_GetMetrics_FullMethodName
}

// requireStore turns a call away while etcd is known to be out of reach.
func (s *server) requireStore(method string) error {
	if err := s.store.Reachable(); err != nil && needsStore(method) {
		return wire.NoEtcd.Errorf("the server cannot reach etcd: %v; nodes hold still until a majority of its members is back", err)
	}
	return nil
}

// whileLeased ends a watch along with this server's lease. Its mirror stands still then, and would pass for a quiet fleet.
func (s *server) whileLeased(stream grpc.ServerStream, watch func(grpc.ServerStream) error) error {
	lease, err := s.state.Lease()
	if errors.Is(err, store.ErrFull) {
		return watch(stream) // The mirror is current, and only the lease cannot be had.
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer start(ctx, func(ctx context.Context) {
		select {
		case <-lease.Done():
			cancel(store.ErrLeaseLost)
		case <-ctx.Done():
		}
	})()
	err = watch(boundStream{stream, ctx})
	if cause := context.Cause(ctx); errors.Is(cause, store.ErrLeaseLost) {
		return cause
	}
	return err
}

// boundStream is a stream with a narrower context.
type boundStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (b boundStream) Context() context.Context { return b.ctx }
