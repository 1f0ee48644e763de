package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

var userName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,63}$`)

// CreateUser implements pb.AdminServiceServer.
func (s *Service) CreateUser(ctx context.Context, req *pb.CreateUserRequest) (*pb.CreateUserResponse, error) {
	now, ttl := time.Now(), pki.Year
	if req.GetTtl() != nil {
		ttl = req.GetTtl().AsDuration()
	}
	user := pki.Identity{Name: req.GetName(), Serial: rand.Text()}
	until := now.Add(ttl).Truncate(time.Second)
	authorities := s.state.Authorities()
	ca := authorities.Current()
	switch {
	case !userName.MatchString(user.Name):
		return nil, status.Error(codes.InvalidArgument, `a user's name is at most 64 letters, digits and ".", "_", "@", "+" or "-", and starts with a letter or digit`)
	case user.Name == fleet.AdminUser:
		return nil, status.Error(codes.InvalidArgument, "the name admin is for the credentials in a server's data directory; choose another")
	case req.GetAllPools() && len(req.GetPools()) > 0:
		return nil, status.Error(codes.InvalidArgument, "give either --pool or --all-pools")
	case ttl < time.Second:
		return nil, status.Error(codes.InvalidArgument, "a user's ttl must be at least 1s")
	case until.After(ca.Certificate.NotAfter):
		return nil, status.Errorf(codes.InvalidArgument, "the fleet's CA expires on %s; give a ttl that ends before", ca.Certificate.NotAfter.Format(time.DateOnly))
	}
	var certificate, key []byte
	info := &pb.Principal{Name: user.Name, Author: actor(ctx), CreateTime: timestamppb.New(now), ExpireTime: timestamppb.New(until)}
	err := s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) (err error) {
		if err := identity.Standing(f, identity.Caller(ctx)); err != nil {
			return err
		}
		if info.Role, info.Pools, err = roleAndPools(req, f.Users[user.Name].GetInfo()); err != nil {
			return err
		}
		for _, pool := range req.GetPools() {
			if err := checkPool(ctx, f, pool); err != nil {
				return err
			}
		}
		verb := "create"
		if old := f.Users[user.Name].GetInfo(); old != nil && old.GetRevokedBy() == "" && old.GetExpireTime().AsTime().After(now) {
			if verb = "replace"; !req.GetReplace() {
				return status.Errorf(codes.AlreadyExists, "user %s exists; pass --replace to make new credentials and revoke the present ones", user.Name)
			}
		}
		user.Role = identity.UserRoles[info.GetRole()]
		if certificate, key, err = ca.IssueUser(user, now, until); err != nil {
			return status.Errorf(codes.Internal, "making the certificate: %v", err)
		}
		// Tokens that ended with an earlier user of this name do not come back with this one.
		old := f.Users[user.Name]
		rec := &record.User{
			Info: info, Serial: user.Serial, EnabledAt: tx.MarkRevocation(), RevokedAt: old.GetRevokedAt(), LastRevokedBy: old.GetLastRevokedBy(),
		}
		if by := old.GetInfo().GetRevokedBy(); by != "" {
			rec.RevokedAt, rec.LastRevokedBy = tx.Mark(), by
		} else if old != nil && !mayKeepTokens(old.GetInfo(), info) {
			rec.RevokedAt, rec.LastRevokedBy = tx.Mark(), actor(ctx)
		}
		tx.PutUser(rec)
		tx.NoteUser(user, ca)
		action := fmt.Sprintf("%s user %s as %s", verb, user.Name, user.Role)
		if scope := access.Scope(info.GetPools()); scope.Confined() {
			action += " of " + scope.String()
		}
		tx.Audit(actor(ctx), action)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &pb.CreateUserResponse{
		User: info, Certificate: string(certificate), Key: string(key), CaCertificate: string(authorities.Bundle.Encode()),
	}, nil
}

// roleAndPools returns what new credentials allow. A replacement keeps whatever the request does not give. Old may be nil.
func roleAndPools(req *pb.CreateUserRequest, old *pb.Principal) (pb.Role, []string, error) {
	if !req.GetReplace() {
		old = nil
	}
	role, pools := cmp.Or(req.GetRole(), old.GetRole()), slices.Compact(slices.Sorted(slices.Values(req.GetPools())))
	switch {
	case role == pb.Role_ROLE_UNSPECIFIED && req.GetReplace():
		return 0, nil, noUser(req.GetName())
	case identity.UserRoles[role] == "":
		return 0, nil, status.Error(codes.InvalidArgument, "a user's role is ROLE_VIEWER, ROLE_OPERATOR, ROLE_EDITOR or ROLE_ADMIN")
	case role == pb.Role_ROLE_ADMIN && len(pools) > 0:
		return 0, nil, status.Error(codes.InvalidArgument, "an admin makes users, and so cannot be confined to pools; use the role editor")
	case role == pb.Role_ROLE_ADMIN, req.GetAllPools(), len(pools) > 0:
		return role, pools, nil
	}
	return role, old.GetPools(), nil
}

// mayKeepTokens says whether a user's new credentials could make every token that the old ones could. Any other token would
// give them the secrets of a pool that is no longer theirs.
func mayKeepTokens(old, now *pb.Principal) bool {
	return identity.UserRoles[now.GetRole()].AtLeast(pki.Editor) && access.Scope(now.GetPools()).HasAll(old.GetPools())
}

// ListUsers implements pb.AdminServiceServer.
func (s *Service) ListUsers(ctx context.Context, _ *pb.ListUsersRequest) (*pb.ListUsersResponse, error) {
	resp := &pb.ListUsersResponse{}
	return resp, s.state.Read(ctx, func(f *fleet.Fleet) error {
		for _, name := range slices.Sorted(maps.Keys(f.Users)) {
			resp.Users = append(resp.Users, f.Principal(f.Users[name]))
		}
		return nil
	})
}

// RevokeUser implements pb.AdminServiceServer.
func (s *Service) RevokeUser(ctx context.Context, req *pb.RevokeUserRequest) (*pb.RevokeUserResponse, error) {
	resp := &pb.RevokeUserResponse{}
	return resp, s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		rec := proto.CloneOf(f.Users[req.GetName()])
		resp.MadeUsers = madeBy(f, req.GetName(), tx.Now)
		switch resp.User = rec.GetInfo(); {
		case rec == nil:
			return noUser(req.GetName())
		case rec.GetInfo().GetRevokedBy() != "":
			return nil
		case req.GetName() == fleet.AdminUser:
			// Whoever can read a data directory has the new ones, so no fleet is ever left without an admin.
			rec.Serial = rand.Text()
		default:
			rec.Info.RevokedBy = actor(ctx)
		}
		rec.RevokedAt, rec.LastRevokedBy = tx.MarkRevocation(), actor(ctx)
		tx.PutUser(rec)
		tx.Audit(actor(ctx), "revoke user "+req.GetName())
		return nil
	})
}

func noUser(name string) error {
	return status.Errorf(codes.NotFound, "there is no user %.100q; `lockstep user list` lists them", name)
}

// madeBy returns the other users whose present credentials an author made, and that have not ended.
func madeBy(f *fleet.Fleet, author string, now time.Time) (made []*pb.Principal) {
	for _, name := range slices.Sorted(maps.Keys(f.Users)) {
		user := f.Principal(f.Users[name])
		if user.GetAuthor() == author && name != author && user.GetRevokedBy() == "" && user.GetExpireTime().AsTime().After(now) {
			made = append(made, user)
		}
	}
	return made
}

// EnableUser implements pb.AdminServiceServer.
func (s *Service) EnableUser(ctx context.Context, req *pb.EnableUserRequest) (*pb.EnableUserResponse, error) {
	resp := &pb.EnableUserResponse{}
	return resp, s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		rec := proto.CloneOf(f.Users[req.GetName()])
		switch resp.User = rec.GetInfo(); {
		case rec == nil:
			return noUser(req.GetName())
		case rec.GetInfo().GetRevokedBy() != "":
			return status.Errorf(codes.FailedPrecondition, "user %s was revoked by %s; make new credentials with `lockstep user create`",
				req.GetName(), rec.GetInfo().GetRevokedBy())
		case f.Suspended(rec):
			rec.EnabledAt = tx.Mark()
			tx.PutUser(rec)
			tx.Audit(actor(ctx), "enable user "+req.GetName())
		}
		return nil
	})
}

// GetCaller implements pb.AdminServiceServer.
func (*Service) GetCaller(ctx context.Context, _ *pb.GetCallerRequest) (*pb.GetCallerResponse, error) {
	caller := identity.Caller(ctx)
	resp := &pb.GetCallerResponse{Name: caller.Name, Pools: access.ScopeOf(ctx), ExpireTime: timestamppb.New(caller.Certificate.NotAfter)}
	for role, name := range identity.UserRoles {
		if name == caller.Role {
			resp.Role = role
		}
	}
	return resp, nil
}
