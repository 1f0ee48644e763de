package server

import (
	"context"
	"errors"

	"github.com/lockstep-fleet/lockstep/store"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
)

// authorize is what every call passes, a node's session too. It finds out who is calling, whether they may call the
// method, and whether their credentials still count. The context that it returns has the caller and their pools.
func (s *server) authorize(ctx context.Context) (context.Context, error) {
	method, _ := grpc.Method(ctx)
	ctx, err := identity.Identify(ctx, method)
	if err != nil {
		return nil, err
	}
	if err := s.requireStore(method); err != nil {
		return nil, err
	}
	if err := s.checkCredentials(ctx, identity.Caller(ctx), method); err != nil {
		return nil, s.withCode(ctx, err)
	}
	return s.confine(ctx, method)
}

// confine adds a user's pools to the context. They are on record with the credentials, and are read together with their standing.
func (s *server) confine(ctx context.Context, method string) (_ context.Context, err error) {
	caller := identity.Caller(ctx)
	if !caller.Role.AtLeast(pki.Viewer) {
		return ctx, nil
	}
	var scope access.Scope
	s.state.Peek(func(f *fleet.Fleet) {
		scope, err = f.Users[caller.Name].GetInfo().GetPools(), identity.Standing(f, caller)
	})
	if err != nil {
		return nil, err
	}
	return access.WithScope(ctx, scope), identity.CheckScope(scope, method)
}

// checkCredentials refuses a user who has been revoked, or a node that has been deleted or replaced, through whichever
// server that was done.
func (s *server) checkCredentials(ctx context.Context, caller pki.Identity, method string) error {
	if method == pb.NodeService_Join_FullMethodName {
		return nil // A machine that joins has a token in place of a certificate.
	}
	// What tells nothing of the fleet is answered also while etcd is away. A node asks for a server's health before it
	// opens its session, and must get as far as that to be readmitted, or to learn that it was deleted.
	if !needsStore(method) {
		if err := s.standing(caller); err == nil || caller.Role == pki.Node && status.Code(err) == codes.PermissionDenied {
			return nil
		}
	}
	if err := s.state.Sync(ctx); err != nil {
		return err
	}
	if err := s.noticeLoss(ctx, caller); err != nil {
		return err
	}
	err := s.standing(caller)
	if caller.Role != pki.Node && err == nil {
		s.noteCredentials(ctx, caller)
	}
	if caller.Role != pki.Node || status.Code(err) != codes.PermissionDenied {
		return err
	}
	// The node may have joined after a restored backup was taken.
	if err := s.joins.Readmit(ctx, caller); err != nil {
		return err
	}
	return s.state.Read(ctx, func(f *fleet.Fleet) error { return identity.Standing(f, caller) })
}

// noticeLoss holds a node's proof against the store. Nothing is changed in a store whose epoch is still beginning.
func (s *server) noticeLoss(ctx context.Context, caller pki.Identity) error {
	if shown := metadata.ValueFromIncomingContext(ctx, wire.ProofHeader); caller.Role == pki.Node && len(shown) > 0 {
		if began, err := s.epochs.Notice(ctx, caller.Name, caller.KeyDigest, []byte(shown[0])); err != nil {
			return err
		} else if began {
			s.log.Warn("the store went back in time; "+afterRestore, "proof", caller.Name)
		}
	}
	err := s.epochs.Finish(ctx)
	if errors.Is(err, store.ErrFull) && caller.Role != pki.Node { // Users can then only read, and take a backup.
		return nil
	}
	return err
}

// standing is identity.Standing on the mirror as it is.
func (s *server) standing(caller pki.Identity) (err error) {
	s.state.Peek(func(f *fleet.Fleet) { err = identity.Standing(f, caller) })
	return err
}
