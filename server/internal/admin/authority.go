package admin

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/rotation"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// RotateAuthority implements pb.AdminServiceServer.
func (s *Service) RotateAuthority(ctx context.Context, _ *pb.RotateAuthorityRequest) (*pb.RotateAuthorityResponse, error) {
	resp := &pb.RotateAuthorityResponse{}
	err := s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		if resp.AlreadyBegun = f.Authorities.Rotating(); resp.GetAlreadyBegun() {
			return nil
		}
		return rotation.Begin(f, tx, actor(ctx))
	})
	if err == nil {
		resp.Status, err = s.authorityStatus(ctx)
	}
	return resp, err
}

// GetAuthorityStatus implements pb.AdminServiceServer.
func (s *Service) GetAuthorityStatus(ctx context.Context, _ *pb.GetAuthorityStatusRequest) (*pb.GetAuthorityStatusResponse, error) {
	described, err := s.authorityStatus(ctx)
	return &pb.GetAuthorityStatusResponse{Status: described}, err
}

func (s *Service) authorityStatus(ctx context.Context) (described *pb.AuthorityStatus, err error) {
	more, err := s.unmirrored(ctx)
	s.state.Peek(func(f *fleet.Fleet) { described = rotation.Status(f, more, time.Now()) })
	return described, err
}

func (s *Service) unmirrored(ctx context.Context) (more rotation.Unmirrored, err error) {
	if more.Tokens, err = s.state.Tokens(ctx); err == nil {
		more.Peers, err = s.state.Peers(ctx)
	}
	return more, err
}

// FinishRotation implements pb.AdminServiceServer.
func (s *Service) FinishRotation(ctx context.Context, req *pb.FinishRotationRequest) (*pb.FinishRotationResponse, error) {
	more, err := s.unmirrored(ctx) // A token that is made after this pins the new CA.
	if err != nil {
		return nil, err
	}
	var resp *pb.FinishRotationResponse
	err = s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		a := f.Authorities
		if resp = (&pb.FinishRotationResponse{Current: rotation.Describe(a.Current()), AlreadyFinished: !a.Rotating()}); !a.Rotating() {
			return nil
		}
		// Even by force, someone must be left who can let the others in again.
		if a.Issuer(identity.Caller(ctx).Certificate) != a.Current() {
			return status.Error(codes.FailedPrecondition, "finishing now would cut off your own credentials; run `lockstep user renew` first")
		}
		resp.CutOff, err = rotation.Finish(f, tx, more, actor(ctx), req.GetForce())
		return err
	})
	return resp, err
}

// RenewUser implements pb.AdminServiceServer. The key and the serial stay, so the old certificate works for as long as its
// CA does, and revoking the user ends both.
func (s *Service) RenewUser(ctx context.Context, _ *pb.RenewUserRequest) (*pb.RenewUserResponse, error) {
	caller, resp := identity.Caller(ctx), &pb.RenewUserResponse{}
	err := s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) (err error) {
		if err := identity.Standing(f, caller); err != nil {
			return err
		}
		a, cert := f.Authorities, caller.Certificate
		if a.Issuer(cert) != a.Current() {
			// The record has the last word, since whoever has the old CA's key can write anything in a certificate.
			info, until := f.Users[caller.Name].GetInfo(), tx.Now.Add(pki.Year)
			if info.GetExpireTime() != nil {
				until = info.GetExpireTime().AsTime()
			}
			if cert.NotAfter.Before(until) {
				until = cert.NotAfter
			}
			user := pki.Identity{Name: caller.Name, Role: identity.UserRoles[info.GetRole()], Serial: caller.Serial}
			if cert, err = a.Current().CertifyUser(user, cert.PublicKey, tx.Now, until); err != nil {
				return status.Errorf(codes.InvalidArgument, "cannot certify this key: %v", err)
			}
			// Any user can repeat this, so it must not push people's changes out of the audit trail.
			tx.AuditJoin(caller.Name, "renew the credentials of user "+caller.Name)
		}
		tx.NoteRenewal(caller)
		resp.Certificate, resp.CaCertificate = string(pki.EncodeCertificate(cert)), string(a.Bundle.Encode())
		return nil
	})
	return resp, err
}
