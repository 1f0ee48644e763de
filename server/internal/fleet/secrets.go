package fleet

import (
	"cmp"
	"slices"
	"strings"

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

// ownVersion begins each version of a node's own secret, and no other. After a restore nothing else tells whose a lost one was.
const ownVersion = "0"

// Version makes a version of one of the holder's secrets from a random text in base32, which has no "0".
func (h Holder) Version(random string) string {
	if h.Node != "" {
		return ownVersion + strings.ToLower(random)
	}
	return strings.ToLower(random)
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

// UnknownSecrets returns the versions in a node's first hello after a restore that the store may never have had.
func (f *Fleet) UnknownSecrets(n *Node, hello *pb.Hello) (unknown []*pb.SecretVersion) {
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
		secret := f.Secret(n, version.GetName())
		stored := secret != nil && secret.GetVersion() == version.GetVersion()
		lostBefore := slices.ContainsFunc(n.GetLostSecrets(), func(lost *pb.SecretVersion) bool { return lost.GetName() == version.GetName() })
		if !stored && (rotated || lostBefore) {
			unknown = append(unknown, version)
		}
	}
	return unknown
}

// inPlaceOf returns the secret that has to be set for a node to give up a version which a restore lost, or nil. Its pool's
// value does not replace a value of its own, so the result may be a secret that the store does not have.
func (f *Fleet) inPlaceOf(n *Node, lost *pb.SecretVersion) *Secret {
	own, name := Holder{Node: n.GetName()}, lost.GetName()
	if strings.HasPrefix(lost.GetVersion(), ownVersion) {
		return cmp.Or(f.Secrets[own][name], &Secret{Holder: own, Name: name})
	}
	return f.Secret(n, name)
}

// StillLost returns those of a node's lost versions whose secrets have not been set since the restore.
func (f *Fleet) StillLost(n *Node) []*pb.SecretVersion {
	return slices.DeleteFunc(slices.Clone(n.GetLostSecrets()), func(lost *pb.SecretVersion) bool {
		secret := f.inPlaceOf(n, lost)
		return secret != nil && secret.GetSetAt() > f.Epoch.GetBeganAt()
	})
}

// LostSecret returns a secret in a node's want that must be set again, since the store's value may be older than the node's.
// It returns nil if there is none.
func (f *Fleet) LostSecret(n *Node) *Secret {
	for _, lost := range f.StillLost(n) {
		if secret := f.inPlaceOf(n, lost); secret != nil && len(UsesOf(f.Head.Pools[n.Pool], secret.Name)) > 0 {
			return secret
		}
	}
	return nil
}

// lostSecret says that a node has a secret which must be set again, or returns "".
func (f *Fleet) lostSecret(n *Node) string {
	if s := f.LostSecret(n); s != nil {
		return "the restore lost a later value of the secret " + s.Name + "; set it again with " + s.Command()
	}
	return ""
}

// Command returns the one that sets a secret, for its holder and for some other pools.
func (s *Secret) Command(pools ...string) string {
	command := "lockstep secret set " + s.Name + " --" + s.Holder.String()
	for _, pool := range pools {
		command += " --pool " + pool
	}
	return "`" + command + "`"
}

// WaitingWith returns the pools that were given a value along with a secret's pool, and wait for that pool to prove it.
func (f *Fleet) WaitingWith(s *Secret) []string {
	unproven := func(pool string) bool {
		same := f.Secrets[Holder{Pool: pool}][s.Name]
		return same != nil && same.GetSetAt() == s.GetSetAt() && same.GetChangedAt() > f.Progress[pool].GetProvenAt() &&
			len(f.members[pool]) > 0 && len(UsesOf(f.Head.Pools[pool], s.Name)) > 0
	}
	if !unproven(s.Holder.Pool) {
		return nil
	}
	return slices.DeleteFunc(f.Downstream(s.Holder.Pool), func(pool string) bool { return !unproven(pool) })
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
			if s := find(use.GetName()); s != nil && (latest == nil || s.GetChangedAt() > latest.GetChangedAt()) {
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
	return latest.Command(f.WaitingWith(latest)...)
}
