package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/access"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/server/internal/identity"
)

// whileAuthorized serves a user's stream until it ends, or the user is revoked, or the certificate expires.
func (s *server) whileAuthorized(stream grpc.ServerStream, serve func(grpc.ServerStream) error) error {
	caller := identity.Caller(stream.Context())
	changed, stop := s.state.WatchUser(caller.Name)
	defer stop()
	// The user may have been revoked since the call was authorized, before the watch began.
	if err := s.standing(caller); err != nil {
		return err
	}
	ctx, dismiss := context.WithCancelCause(stream.Context())
	defer dismiss(nil)
	defer start(ctx, func(ctx context.Context) {
		for expired := time.After(time.Until(caller.Certificate.NotAfter)); ctx.Err() == nil; {
			select {
			case <-changed:
				if err := s.standing(caller); err != nil {
					dismiss(err)
				}
			case <-expired:
				dismiss(identity.CheckDates(caller.Certificate, caller.Certificate.NotAfter))
			case <-ctx.Done():
			}
		}
	})()
	err := serve(userStream{boundStream{stream, ctx}, &s.receivers, func() error { return s.standing(caller) }})
	if cause := context.Cause(ctx); err != nil && status.Code(cause) == codes.Unauthenticated {
		return cause
	}
	return err
}

// userStream passes no message either way once its user is dismissed.
type userStream struct {
	boundStream
	receivers *sync.WaitGroup
	standing  func() error
}

// SendMsg asks again, since the change that it tells of may have come in one update with the revocation.
func (u userStream) SendMsg(m any) error {
	if err := u.standing(); err != nil {
		return err
	}
	return u.ServerStream.SendMsg(visible(u.ctx, m))
}

// visible returns what the caller may see of a response. Every response to a user passes through it.
func visible(ctx context.Context, resp any) any {
	if role := identity.Caller(ctx).Role; role == pki.Viewer || role == pki.Operator {
		return access.ForViewer(resp.(proto.Message))
	}
	return resp
}

// RecvMsg waits in a goroutine of its own, because only the handler's return interrupts gRPC's wait.
func (u userStream) RecvMsg(m any) error {
	if u.ctx.Err() != nil {
		return context.Cause(u.ctx)
	}
	received := make(chan error, 1)
	u.receivers.Go(func() { received <- u.ServerStream.RecvMsg(m) })
	select {
	case err := <-received:
		if dismissed := u.standing(); dismissed != nil {
			return dismissed
		}
		return err
	case <-u.ctx.Done():
		return context.Cause(u.ctx)
	}
}
