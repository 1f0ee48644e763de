package server

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// session authorizes and serves a node's session, in place of the chain of interceptors. A session waits for days
// on top of whatever called it, and that chain would double the stack of each.
func (s *server) session(service any, stream grpc.ServerStream) error {
	ctx, err := s.authorize(stream.Context())
	if err != nil {
		return err
	}
	if peers := s.peers.all(); len(peers) > 0 {
		// It fails only on a stream that has ended, which the handler finds out too.
		_ = stream.SetHeader(metadata.MD{wire.ServersHeader: peers})
	}
	typed := &grpc.GenericServerStream[pb.SessionRequest, pb.SessionResponse]{ServerStream: boundStream{stream, ctx}}
	return s.withCode(ctx, service.(pb.NodeServiceServer).Session(typed))
}

func newSessionCounter() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "lockstep_sessions_ended_total", Help: "Sessions of nodes with this server that have ended, by their gRPC code.",
	}, []string{"grpc_code"})
}

// endSession counts and logs a session's error, and returns it.
func (s *server) endSession(ctx context.Context, sessions *prometheus.CounterVec, err error) error {
	code := status.Code(err)
	sessions.WithLabelValues(code.String()).Inc()
	if level := slog.Level(logLevel(code)); s.log.Enabled(ctx, level) {
		from, _ := peer.FromContext(ctx)
		s.log.Log(ctx, level, "a node's session ended", "peer.address", from.Addr.String(), "grpc.code", code.String(), "grpc.error", err)
	}
	return err
}
