package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/store"
)

// interceptors count, log, guard and authorize every call, in that order. No message is ever logged: they hold contents.
// Nodes' sessions are only guarded and authorized.
func (s *server) interceptors(calls *grpcprom.ServerMetrics, sessions *prometheus.CounterVec) []grpc.ServerOption {
	log := s.log
	logger := logging.LoggerFunc(func(ctx context.Context, level logging.Level, msg string, fields ...any) {
		log.Log(ctx, slog.Level(level), msg, fields...)
	})
	logOptions := []logging.Option{
		logging.WithLogOnEvents(logging.FinishCall), logging.WithLevels(logLevel),
		logging.WithDisableLoggingFields(logging.SystemTag[0], logging.ComponentFieldKey, logging.MethodTypeFieldKey, "grpc.start_time"),
	}
	recoverer := recovery.WithRecoveryHandler(func(p any) error {
		log.Error("a call panicked", "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "the server hit a bug; its log has the details")
	})
	recoverStream := recovery.StreamServerInterceptor(recoverer)
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(
			calls.UnaryServerInterceptor(),
			logging.UnaryServerInterceptor(logger, logOptions...),
			recovery.UnaryServerInterceptor(recoverer),
			auth.UnaryServerInterceptor(s.authorize),
			func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
				resp, err := handle(ctx, req)
				if err != nil {
					return nil, s.withCode(ctx, err)
				}
				return visible(ctx, resp), nil
			}),
		grpc.ChainStreamInterceptor(
			func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
				if info.FullMethod == pb.NodeService_Session_FullMethodName {
					return s.endSession(stream.Context(), sessions, recoverStream(service, stream, info, s.session))
				}
				return handle(service, stream)
			},
			calls.StreamServerInterceptor(),
			logging.StreamServerInterceptor(logger, logOptions...),
			recoverStream,
			auth.StreamServerInterceptor(s.authorize),
			func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
				return s.withCode(stream.Context(), s.whileAuthorized(stream, func(stream grpc.ServerStream) error {
					if needsStore(info.FullMethod) && !info.IsClientStream {
						return s.whileLeased(stream, func(stream grpc.ServerStream) error { return handle(service, stream) })
					}
					return handle(service, stream)
				}))
			}),
	}
}

// withCode gives a status to the errors that have none, which come from the store.
func (s *server) withCode(ctx context.Context, err error) error {
	// A status that is only wrapped is etcd's, not ours.
	if _, has := err.(interface{ GRPCStatus() *status.Status }); has || err == nil {
		return err
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return status.FromContextError(err).Err()
	}
	if s.stopping() && errors.Is(err, store.ErrLeaseLost) { // It gave the lease up, and nothing is wrong with etcd.
		return wire.CannotServe.Errorf("the server is stopping")
	}
	if errors.Is(err, store.ErrFull) {
		return wire.CannotServe.Errorf("the server cannot write: %v", err)
	}
	return wire.CannotServe.Errorf("the server cannot use its store: %v; check etcd and the server's log, and try again", err)
}

func logLevel(code codes.Code) logging.Level {
	switch code {
	case codes.Internal, codes.Unknown, codes.DataLoss:
		return logging.LevelError
	case codes.Unauthenticated, codes.PermissionDenied, codes.ResourceExhausted:
		return logging.LevelWarn
	}
	return logging.LevelDebug
}
