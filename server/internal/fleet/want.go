package fleet

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// The hash of a target or a want is that of its rendered config, unless that has templates or secrets. Then it is
// "<config>.<values>.<secrets>", so that each part can be compared alone.

// ConfigHash returns the rendered config's part of a hash.
func ConfigHash(hash string) string {
	config, _, _ := strings.Cut(hash, ".")
	return config
}

// BeyondConfig returns a hash if it covers more than a rendered config, and otherwise "".
func BeyondConfig(hash string) string {
	if ConfigHash(hash) == hash {
		return ""
	}
	return hash
}

// InputsHash returns the parts of a want's hash that cover its values, with its name and labels, and its secrets.
func InputsHash(hash string) (values, secrets string) {
	rest, secrets := splitSecrets(hash)
	_, values, _ = strings.Cut(rest, ".")
	return values, secrets
}

// splitSecrets returns all of a hash but the part for secrets, and that part.
func splitSecrets(hash string) (rest, secrets string) {
	if i := strings.LastIndexByte(hash, '.'); i >= 0 {
		return hash[:i], hash[i+1:]
	}
	return hash, ""
}

// sameButForSecrets says whether two hashes differ in nothing but the versions of secrets.
func sameButForSecrets(a, b string) bool {
	a, _ = splitSecrets(a)
	b, _ = splitSecrets(b)
	return a == b
}

// extend returns a rendered config with a hash that also covers some values and the versions of some secrets.
func extend(config *pb.RenderedRef, values, versions []string) *pb.RenderedRef {
	return &pb.RenderedRef{Name: config.GetName(), Spec: config.GetSpec(), Hash: config.GetHash() + "." + sum(values) + "." + sum(versions)}
}

// sum is part of what nodes and stores keep, so a change to it makes every node with a template or a secret plan again.
func sum(items []string) string {
	if len(items) == 0 {
		return ""
	}
	var form []byte
	for _, item := range items {
		form = fmt.Appendf(form, "%d:%s\n", len(item), item)
	}
	digest := sha256.Sum256(form)
	return hex.EncodeToString(digest[:12])
}

func pairs(m map[string]string) (items []string) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		items = append(items, key, m[key])
	}
	return items
}

// Target returns a pool's rendered config with the versions of the pool's secrets, or nil. Steps and failures go by it.
func (f *Fleet) Target(pool string) *pb.RenderedRef {
	if target := f.targets[pool]; target != nil {
		return target
	}
	return f.Head.Pools[pool].GetTarget()
}

// TargetOf is Target for a pool of any revision.
func (f *Fleet) TargetOf(pool *record.Pool) *pb.RenderedRef {
	if pool.GetNeeds() == nil {
		return pool.GetTarget()
	}
	var values []string
	if mark := pool.GetValuesMark(); mark != "" && pool.GetNeeds().GetTemplates() {
		values = []string{mark}
	}
	return extend(pool.GetTarget(), values, pairs(versions(pool.GetNeeds(), func(secret string) *Secret {
		return f.Secrets[Holder{Pool: pool.GetSpec().GetName()}][secret]
	})))
}

// Want returns what a node should run, or nil: its pool's rendered config with the node's own inputs. Its assignment, its
// grants and whether it is updated go by this alone.
func (f *Fleet) Want(n *Node) *pb.RenderedRef {
	switch {
	case n.GetWithheld():
		return nil
	case n.want != nil:
		return n.want
	}
	config, in := f.Head.Pools[n.Pool].GetTarget(), f.Inputs(n)
	if in == nil {
		return config
	}
	var values []string
	if in.GetNode() != "" {
		values = append(pairs(in.GetLabels()), in.GetNode(), in.GetValues())
	}
	return extend(config, values, pairs(in.GetSecrets()))
}

// Inputs returns what a node adds to its pool's rendered config, or nil if that has no template and no secret. Only labels
// that a template reads are among them, so that no other label gives the node a new want.
func (f *Fleet) Inputs(n *Node) *pb.Inputs {
	needs := f.Head.Pools[n.Pool].GetNeeds()
	if needs == nil || n.GetWithheld() {
		return nil
	}
	in := &pb.Inputs{Secrets: versions(needs, func(name string) *Secret { return f.Secret(n, name) })}
	if !needs.GetTemplates() {
		return in
	}
	in.Node, in.Values = n.GetName(), f.Head.NodeValues[n.Pool][n.GetName()]
	if needs.GetAllLabels() || len(needs.GetLabels()) > 0 {
		in.Labels = maps.Clone(Labels(n.Node))
		maps.DeleteFunc(in.Labels, func(key, _ string) bool { return !needs.GetAllLabels() && !slices.Contains(needs.GetLabels(), key) })
	}
	return in
}

// InputsPending says whether a node runs its pool's rendered config, but not with its present inputs.
func (f *Fleet) InputsPending(n *Node) bool {
	current, want := n.GetCurrent().GetHash(), f.Want(n).GetHash()
	return current != want && ConfigHash(current) == ConfigHash(want)
}

// RevisionOf returns the revision that brought a want to a pool, with its nodes' values. It returns 0 if the pool has moved on.
func (f *Fleet) RevisionOf(pool string, want *pb.RenderedRef) int32 {
	rec := f.Head.Pools[pool]
	if ConfigHash(want.GetHash()) != rec.GetTarget().GetHash() {
		return 0
	}
	return max(rec.GetTargetRevision(), rec.GetValuesRevision())
}
