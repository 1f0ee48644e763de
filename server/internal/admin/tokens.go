package admin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	defaultTokenTTL = 24 * time.Hour
	rolePrefix      = "node-role.kubernetes.io/"
)

// CreateToken implements pb.AdminServiceServer.
func (s *Service) CreateToken(ctx context.Context, req *pb.CreateTokenRequest) (*pb.CreateTokenResponse, error) {
	ttl := defaultTokenTTL
	if req.GetTtl() != nil {
		ttl = req.GetTtl().AsDuration()
	}
	if ttl <= 0 || req.GetMaxUses() < 0 {
		return nil, status.Error(codes.InvalidArgument, "a token's ttl must be above 0, and its number of uses not below 0")
	}
	labels := map[string]string{}
	uses, replace := req.GetMaxUses(), req.GetReplace()
	if replace != "" {
		if uses > 1 {
			return nil, status.Error(codes.InvalidArgument, "a token that replaces a node works once; leave out the number of uses")
		}
		uses = 1
		err := s.state.Read(ctx, func(f *fleet.Fleet) error {
			n, err := findNode(ctx, f, replace)
			if err == nil {
				maps.Copy(labels, n.GetLabels())
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	maps.Copy(labels, req.GetLabels())
	if replace == "" && !slices.ContainsFunc(slices.Collect(maps.Keys(labels)), func(key string) bool { return strings.HasPrefix(key, rolePrefix) }) {
		labels[rolePrefix+fleet.Worker] = ""
	}
	if err := checkLabels(labels); err != nil {
		return nil, err
	}
	if req.GetIgnition() != nil {
		if err := s.checkFirstBoot(ctx, labels, req.GetIgnition()); err != nil {
			return nil, err
		}
	}
	resp := &pb.CreateTokenResponse{}
	err := s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		// A token that is made just as its author is revoked must not outlive them.
		if err := identity.Standing(f, identity.Caller(ctx)); err != nil {
			return err
		}
		var replaced *record.Node
		joined := &record.Node{Labels: labels}
		if n := f.Nodes[replace]; n != nil {
			replaced, joined.Kubernetes = n.Node, n.GetKubernetes()
		}
		if err := checkPlace(ctx, f, replaced, joined); err != nil {
			return err
		}
		token := pki.NewToken(f.Authorities.Current().Certificate)
		resp.Secret, resp.Token = token.Encode(), &pb.Token{
			Id: token.ID, Labels: labels, MaxUses: uses, Replace: replace, Hold: req.GetHold(), Author: actor(ctx),
			Ignition: req.GetIgnition() != nil, Pools: access.ScopeOf(ctx),
			CreateTime: timestamppb.New(tx.Now), ExpireTime: timestamppb.New(tx.Now.Add(ttl)),
		}
		if req.GetIgnition() != nil {
			resp.Ignition = string(s.firstBoot.Pointer(resp.GetSecret(), f.Authorities.Bundle.Encode(), req.GetIgnition().GetPreinstalled()))
		}
		tx.PutToken(state.Token{Token: &record.Token{
			Info: resp.GetToken(), SecretDigest: token.SecretDigest(), MadeAt: tx.Mark(), Authority: token.Authority(),
		}})
		tx.Audit(actor(ctx), "create token "+token.ID, f.TokenPools(resp.GetToken())...)
		return nil
	})
	return resp, err
}

// checkFirstBoot refuses a pointer config that cannot work. A machine would find that out in its initramfs.
func (s *Service) checkFirstBoot(ctx context.Context, labels map[string]string, options *pb.IgnitionOptions) error {
	switch {
	case s.firstBoot == nil:
		return status.Error(codes.FailedPrecondition, "this server does not serve first boot; start it with --ignition-listen HOST:PORT")
	case s.firstBoot.Daemon == nil && !options.GetPreinstalled():
		return status.Error(codes.FailedPrecondition, "this server has no lockstep-node to give to new machines; "+
			"start it with --ignition-node-binary FILE, or pass --preinstalled if their image has one")
	}
	return s.state.Read(ctx, func(f *fleet.Fleet) error {
		if pool, _ := f.Head.PoolOf(labels); pool == "" {
			return status.Error(codes.FailedPrecondition, "these labels match no pool, or two custom ones, so there is no config to serve; "+
				"apply the pool first, or change --label")
		}
		return nil
	})
}

// ListTokens implements pb.AdminServiceServer.
func (s *Service) ListTokens(ctx context.Context, _ *pb.ListTokensRequest) (*pb.ListTokensResponse, error) {
	tokens, err := s.state.Tokens(ctx)
	resp := &pb.ListTokensResponse{}
	s.state.Peek(func(f *fleet.Fleet) {
		for _, token := range tokens {
			if access.ScopeOf(ctx).HasAll(f.TokenPools(token.GetInfo())) {
				resp.Tokens = append(resp.Tokens, f.Token(token))
			}
		}
	})
	slices.SortFunc(resp.Tokens, func(a, b *pb.Token) int { return a.GetCreateTime().AsTime().Compare(b.GetCreateTime().AsTime()) })
	return resp, err
}

// RevokeToken implements pb.AdminServiceServer.
func (s *Service) RevokeToken(ctx context.Context, req *pb.RevokeTokenRequest) (*pb.RevokeTokenResponse, error) {
	id := req.GetId()
	if whole, err := pki.ParseToken(id); err == nil {
		id = whole.ID
	}
	for {
		token, err := s.state.Token(ctx, id)
		if err != nil {
			return nil, err
		}
		_, err = s.state.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			pools := f.TokenPools(token.GetInfo())
			if token.Token == nil || !access.ScopeOf(ctx).HasAll(pools) {
				// The id is not repeated: it may be most of a secret.
				return status.Error(codes.NotFound, "there is no such token; `lockstep token list` gives the ids")
			}
			if token.GetInfo().GetRevokedBy() == "" {
				token.Info.RevokedBy = actor(ctx)
				tx.PutToken(token)
				tx.MarkRevocation()
				tx.Audit(actor(ctx), "revoke token "+id, pools...)
			}
			return nil
		})
		if !errors.Is(err, store.ErrConflict) {
			return &pb.RevokeTokenResponse{Token: token.GetInfo()}, err
		}
	}
}
