package fleet

import (
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// PoolOfHolder returns the holder if it is a pool, or else the pool of that node, which may be "".
func (f *Fleet) PoolOfHolder(h Holder) string {
	if n := f.Nodes[h.Node]; n != nil {
		return n.Pool
	}
	return h.Pool
}

// UsesOf returns the places in a pool's rendered config that name a secret. The pool may be nil, or of any revision.
func UsesOf(pool *record.Pool, name string) []*record.SecretUse {
	return slices.DeleteFunc(slices.Clone(pool.GetNeeds().GetSecrets()), func(use *record.SecretUse) bool { return use.GetName() != name })
}

// EarlierWithSecrets returns the names of the rendered configs with secrets that a node runs or is moving to, other than
// its pool's present one.
func (f *Fleet) EarlierWithSecrets(n *Node) (names []string) {
	configs := []*pb.RenderedRef{n.GetCurrent()}
	if IsOpen(n.GetAttempt()) {
		configs = append(configs, n.GetAttempt().GetTarget())
	}
	for _, config := range configs {
		_, secrets := splitSecrets(config.GetHash())
		if secrets != "" && ConfigHash(config.GetHash()) != ConfigHash(f.Target(n.Pool).GetHash()) {
			names = append(names, config.GetName())
		}
	}
	return names
}
