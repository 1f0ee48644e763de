package view

import (
	"cmp"
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// Secrets returns the secrets of a scope by name, and of each name those of pools first.
func Secrets(f *fleet.Fleet, scope access.Scope) (secrets []*pb.Secret) {
	for holder, held := range f.Secrets {
		if !scope.Has(f.PoolOfHolder(holder)) {
			continue
		}
		for _, secret := range held {
			secrets = append(secrets, Secret(f, secret))
		}
	}
	slices.SortFunc(secrets, func(a, b *pb.Secret) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNode(), b.GetNode()), cmp.Compare(a.GetPool(), b.GetPool()))
	})
	return secrets
}

// Secret returns a secret with the files that get it.
func Secret(f *fleet.Fleet, s *fleet.Secret) *pb.Secret {
	out := &pb.Secret{Name: s.Name, Pool: s.Holder.Pool, Node: s.Holder.Node, Version: s.GetVersion(), Time: s.GetTime(), Author: s.GetAuthor()}
	pool := f.PoolOfHolder(s.Holder)
	for _, use := range fleet.UsesOf(f.Head.Pools[pool], s.Name) {
		out.Uses = append(out.Uses, &pb.SecretPlace{Pool: pool, Config: use.GetConfig(), Path: use.GetPath()})
	}
	return out
}
