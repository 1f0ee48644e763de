package fleet

import (
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Holder is a pool or a node that has been granted secrets. It has one name, never both.
type Holder struct{ Pool, Node string }

// String says "pool web" or "node web-1".
func (h Holder) String() string {
	if h.Node != "" {
		return "node " + h.Node
	}
	return "pool " + h.Pool
}

// Secret is all but the value of what a holder has under a name.
type Secret struct {
	*record.Secret
	Holder Holder
	Name   string
}

// Secret returns what a node gets under a name, or nil. Its own beats its pool's.
func (f *Fleet) Secret(n *Node, name string) *Secret {
	if own := f.Secrets[Holder{Node: n.GetName()}][name]; own != nil {
		return own
	}
	return f.Secrets[Holder{Pool: n.Pool}][name]
}

// versions returns those of the secrets that a rendered config names, as far as they can be found.
func versions(needs *record.Needs, find func(name string) *Secret) (found map[string]string) {
	for _, use := range needs.GetSecrets() {
		if secret := find(use.GetName()); secret != nil {
			if found == nil {
				found = map[string]string{}
			}
			found[use.GetName()] = secret.GetVersion()
		}
	}
	return found
}

// SetSinceRestore says whether a secret has been given its value since the last restore, which may have lost a later one.
func (f *Fleet) SetSinceRestore(secret *Secret) bool {
	return secret != nil && secret.GetSetAt() > f.Epoch.GetBeganAt()
}

// UnknownSecrets returns the secrets of which a node's first hello after a restore shows a version that the store may never have
// had.
func (f *Fleet) UnknownSecrets(n *Node, hello *pb.Hello) (names []string) {
	known := map[string]bool{"": true}
	for _, hash := range n.GetRestored().GetHashes() {
		_, secrets := splitSecrets(hash)
		known[secrets] = true
	}
	rotated := slices.ContainsFunc([]string{hello.GetCurrent().GetHash(), hello.GetTarget().GetHash()}, func(hash string) bool {
		_, secrets := splitSecrets(hash)
		return !known[secrets]
	})
	for _, version := range hello.GetSecrets() {
		name := version.GetName()
		secret := f.Secret(n, name)
		stored := secret != nil && secret.GetVersion() == version.GetVersion()
		if !stored && (rotated || slices.Contains(n.GetLostSecrets(), name)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// LostSecret returns a secret in a node's want that must be set again, since the store's value may be older than the node's.
// It returns nil if there is none.
func (f *Fleet) LostSecret(n *Node) *Secret {
	for _, name := range n.GetLostSecrets() {
		used := slices.ContainsFunc(f.Head.Pools[n.Pool].GetNeeds().GetSecrets(), func(use *record.SecretUse) bool {
			return use.GetName() == name
		})
		if secret := f.Secret(n, name); used && secret != nil && !f.SetSinceRestore(secret) {
			return secret
		}
	}
	return nil
}

// lostSecret says that a node has a secret which must be set again, or returns "".
func (f *Fleet) lostSecret(n *Node) string {
	if s := f.LostSecret(n); s != nil {
		return "the restore lost a later value of the secret " + s.Name + "; set it again with " + s.command()
	}
	return ""
}

func (s *Secret) command() string {
	return "`lockstep secret set " + s.Name + " --" + s.Holder.String() + "`"
}

// rotation returns the command that sets the secret which a pool is rolling out, or on which a node has failed. It returns "" if
// there is none.
func (f *Fleet) rotation(pool string) string {
	needs := f.Head.Pools[pool].GetNeeds().GetSecrets()
	var latest *Secret
	look := func(from, to *pb.RenderedRef, find func(name string) *Secret) {
		_, had := splitSecrets(from.GetHash())
		if _, gets := splitSecrets(to.GetHash()); had == "" || had == gets {
			return
		}
		for _, use := range needs {
			if s := find(use.GetName()); s != nil && (latest == nil || s.GetSetAt() > latest.GetSetAt()) {
				latest = s
			}
		}
	}
	look(f.Progress[pool].GetCompleted(), f.Target(pool), func(name string) *Secret { return f.Secrets[Holder{Pool: pool}][name] })
	for name := range f.Failures[f.Latch(pool)] {
		if n := f.members[pool][name]; n != nil {
			look(n.GetCurrent(), f.Want(n), func(name string) *Secret { return f.Secret(n, name) })
		}
	}
	if latest == nil {
		return ""
	}
	return latest.command()
}
