package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
)

// admitUser is admit, and then refuses a user who has been revoked, through whichever server.
func (s *server) admitUser(ctx context.Context, method string) error {
	caller := identity.Caller(ctx)
	if err := s.admit(method); err != nil || caller.Role != pki.Admin && caller.Role != pki.Viewer {
		return err
	}
	// What tells nothing of the fleet is answered also while etcd is away.
	if !needsStore(method) && s.standing(caller) == nil {
		return nil
	}
	return s.state.Read(ctx, func(f *fleet.Fleet) error { return identity.Standing(f, caller) })
}

func (s *server) standing(caller pki.Identity) (err error) {
	s.state.Peek(func(f *fleet.Fleet) { err = identity.Standing(f, caller) })
	return err
}

// whileAdmitted serves a user's stream until it ends, or the user is revoked, or the certificate expires.
func (s *server) whileAdmitted(stream grpc.ServerStream, method string, serve func(grpc.ServerStream) error) error {
	caller := identity.Caller(stream.Context())
	changed, stop := s.state.WatchUser(caller.Name)
	defer stop()
	if err := s.admitUser(stream.Context(), method); err != nil {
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
				dismiss(identity.ErrExpired)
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
	return u.ServerStream.SendMsg(m)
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
