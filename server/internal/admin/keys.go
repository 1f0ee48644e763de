package admin

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/revoke"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

var errNoKey = status.Error(codes.InvalidArgument, "name at least one key")

// checkFingerprints returns fingerprints in their one spelling.
func checkFingerprints(given []string) ([]string, error) {
	if len(given) > revoke.MaxEntries {
		return nil, status.Errorf(codes.InvalidArgument, "the list of revoked keys has a limit of %d entries", revoke.MaxEntries)
	}
	checked := make([]string, len(given))
	for i := range given {
		var err error
		if checked[i], err = sshkey.ParseFingerprint(given[i]); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "key %d: %v", i+1, err)
		}
	}
	return checked, nil
}

// RevokeKeys implements pb.AdminServiceServer.
func (s *Service) RevokeKeys(ctx context.Context, req *pb.RevokeKeysRequest) (*pb.RevokeKeysResponse, error) {
	var given []string
	for _, key := range req.GetKeys() {
		given = append(given, key.GetFingerprint())
	}
	fingerprints, err := checkFingerprints(given)
	if err != nil {
		return nil, err
	} else if len(fingerprints) == 0 {
		return nil, errNoKey
	}
	for i, key := range req.GetKeys() {
		key.Fingerprint = fingerprints[i]
	}
	resp := &pb.RevokeKeysResponse{}
	return resp, s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) (err error) {
		resp.AlreadyRevoked, err = revoke.SignerOf(f).Revoke(f, tx, actor(ctx), req.GetKeys())
		return err
	})
}

// UnrevokeKeys implements pb.AdminServiceServer.
func (s *Service) UnrevokeKeys(ctx context.Context, req *pb.UnrevokeKeysRequest) (*pb.UnrevokeKeysResponse, error) {
	fingerprints, err := checkFingerprints(req.GetFingerprints())
	if err != nil {
		return nil, err
	} else if len(fingerprints) == 0 {
		return nil, errNoKey
	}
	return &pb.UnrevokeKeysResponse{}, s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		return revoke.SignerOf(f).Unrevoke(f, tx, actor(ctx), fingerprints)
	})
}

// ListKeys implements pb.AdminServiceServer.
func (s *Service) ListKeys(ctx context.Context, req *pb.ListKeysRequest) (resp *pb.ListKeysResponse, err error) {
	only, err := checkFingerprints(req.GetFingerprints())
	if err != nil {
		return nil, err
	}
	err = s.state.Read(ctx, func(f *fleet.Fleet) error { resp = revoke.Status(f, only); return nil })
	return resp, err
}
