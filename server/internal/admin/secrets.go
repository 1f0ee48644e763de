package admin

import (
	"context"
	"crypto/subtle"
	"errors"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
	"github.com/lockstep-fleet/lockstep/store"
)

// ListSecrets implements pb.AdminServiceServer.
func (s *Service) ListSecrets(ctx context.Context, _ *pb.ListSecretsRequest) (*pb.ListSecretsResponse, error) {
	resp := &pb.ListSecretsResponse{}
	return resp, s.state.Read(ctx, func(f *fleet.Fleet) error { resp.Secrets = view.Secrets(f, access.ScopeOf(ctx)); return nil })
}

// SetSecret implements pb.AdminServiceServer.
func (s *Service) SetSecret(ctx context.Context, req *pb.SetSecretRequest) (*pb.SetSecretResponse, error) {
	name, holders := req.GetName(), operate.Holders(req.GetPools(), req.GetNodes())
	if err := errors.Join(expand.CheckSecretName(name), wire.CheckSecretValue(req.GetValue())); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if len(holders) == 0 {
		return nil, status.Error(codes.InvalidArgument, "a secret is set for pools or nodes; name at least one")
	}
	same, err := s.versionsOf(ctx, name, req.GetValue(), holders)
	if err == nil {
		err = s.noteCompleted(ctx, holders)
	}
	if err != nil {
		return nil, err
	}
	var changed []bool
	err = s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) (err error) {
		if err = checkHolders(ctx, f, holders); err == nil {
			changed, err = operator(ctx, f, tx).SetSecret(name, req.GetValue(), holders, same)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	resp := &pb.SetSecretResponse{}
	s.state.Peek(func(f *fleet.Fleet) {
		for i, h := range holders {
			if secret := f.Secrets[h][name]; secret != nil { // Someone may have deleted it meanwhile.
				resp.Changes = append(resp.Changes, &pb.SecretChange{Secret: view.Secret(f, secret), Changed: changed[i]})
			}
		}
	})
	return resp, nil
}

func checkHolders(ctx context.Context, f *fleet.Fleet, holders []fleet.Holder) error {
	for _, h := range holders {
		err := checkPool(ctx, f, h.Pool)
		if h.Node != "" {
			_, err = findNode(ctx, f, h.Node)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// versionsOf returns the holders' present versions of a secret that have a certain value.
func (s *Service) versionsOf(ctx context.Context, name string, value []byte, holders []fleet.Holder) (map[string]bool, error) {
	var present []*fleet.Secret
	err := s.state.Read(ctx, func(f *fleet.Fleet) error {
		for _, h := range holders[:min(len(holders), store.MaxOps)] { // No transaction takes more.
			if secret := f.Secrets[h][name]; secret != nil {
				present = append(present, secret)
			}
		}
		return checkHolders(ctx, f, holders)
	})
	if err != nil {
		return nil, err
	}
	same := map[string]bool{}
	for _, secret := range present {
		stored, err := s.state.SecretValue(ctx, secret)
		if err != nil && !errors.Is(err, state.ErrSecretChanged) {
			return nil, err
		}
		same[secret.GetVersion()] = subtle.ConstantTimeCompare(stored, value) == 1
	}
	return same, nil
}

// noteCompleted keeps a change of a secret from hiding that the holders' pools had completed their targets.
func (s *Service) noteCompleted(ctx context.Context, holders []fleet.Holder) error {
	pools := map[string]bool{}
	s.state.Peek(func(f *fleet.Fleet) {
		for _, h := range holders {
			if pool := f.PoolOfHolder(h); f.Head.Pools[pool] != nil {
				pools[pool] = true
			}
		}
	})
	return leader.NoteCompleted(ctx, s.state, slices.Sorted(maps.Keys(pools)))
}

// DeleteSecret implements pb.AdminServiceServer.
func (s *Service) DeleteSecret(ctx context.Context, req *pb.DeleteSecretRequest) (*pb.DeleteSecretResponse, error) {
	// A revision that is being made may have found the secret, and come to depend on it.
	lock, err := s.state.LockRevisions(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	name, holders, earlier := req.GetName(), operate.Holders(req.GetPools(), req.GetNodes()), map[string]bool{}
	err = s.state.Read(ctx, func(f *fleet.Fleet) (err error) {
		for _, n := range f.Nodes {
			for _, config := range f.EarlierWithSecrets(n) {
				earlier[config] = true
			}
		}
		holders, err = operate.FindSecret(f, access.ScopeOf(ctx), name, holders)
		return err
	})
	if err != nil {
		return nil, err
	}
	usedBy, err := s.configsUsing(ctx, name, earlier)
	if err == nil {
		err = s.noteCompleted(ctx, holders)
	}
	resp := &pb.DeleteSecretResponse{}
	for err == nil && len(holders) > 0 {
		var changes []*pb.SecretChange
		err = s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			tx.Require(lock.Fence())
			deleted, err := operator(ctx, f, tx).DeleteSecret(name, holders, usedBy)
			changes = nil
			for _, secret := range deleted {
				changes = append(changes, &pb.SecretChange{Secret: view.Secret(f, secret), Changed: true})
			}
			return err
		})
		resp.Changes, holders = append(resp.Changes, changes...), holders[len(changes):]
	}
	return resp, err
}

// configsUsing returns which rendered configs name a secret. It reads revisions, the latest first, until it has seen all
// that are sought. No undo leads to a config that no revision has, so a node that runs one has no more use for the server's copy.
func (s *Service) configsUsing(ctx context.Context, name string, sought map[string]bool) (map[string]bool, error) {
	revisions, err := s.state.Revisions(ctx)
	if err != nil {
		return nil, err
	}
	using := map[string]bool{}
	for _, revision := range slices.Backward(revisions) {
		catalog := &record.Catalog{}
		if err := s.state.Load(ctx, revision.GetCatalog().GetDigest(), catalog); err != nil {
			return nil, err
		}
		for _, pool := range catalog.GetPools() {
			using[pool.GetTarget().GetName()] = len(fleet.UsesOf(pool, name)) > 0
			delete(sought, pool.GetTarget().GetName())
		}
		if len(sought) == 0 {
			break
		}
	}
	return using, nil
}
