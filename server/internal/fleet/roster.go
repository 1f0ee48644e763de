package fleet

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// A roster is a pool's nodes as the rollout core takes them, in the order in which they go. It is kept from one decision
// to the next, since an acknowledgement changes one node of thousands. Its entries are replaced, never edited.
type roster []*rollout.Node

// dropRosters is for a change that bears on every node. Settle makes them anew.
func (f *Fleet) dropRosters() { f.rosters = nil }

// dropRoster is for a change that bears on every node of one pool.
func (f *Fleet) dropRoster(pool string) { f.outdated[pool] = true }

func (f *Fleet) makeRosters() {
	f.rosters = make(map[string]roster, len(f.members))
	for pool := range f.members {
		f.makeRoster(pool)
	}
}

func (f *Fleet) makeRoster(pool string) {
	r := make(roster, 0, len(f.members[pool]))
	for _, n := range f.members[pool] {
		r = append(r, new(f.RolloutNode(n, pool)))
	}
	slices.SortFunc(r, rollout.Compare)
	put(f.rosters, pool, r, len(r) == 0)
	delete(f.outdated, pool)
}

// enrol replaces a node's entry. Either record may be nil.
func (f *Fleet) enrol(old, n *Node) {
	if f.rosters == nil {
		return
	}
	if old != nil && f.outdated[old.Pool] {
		old = nil
	}
	if n != nil && f.outdated[n.Pool] {
		n = nil
	}
	var entry *rollout.Node
	if n != nil {
		entry = new(f.RolloutNode(n, n.Pool))
	}
	if old != nil {
		r := f.rosters[old.Pool]
		i, _ := slices.BinarySearchFunc(r, new(f.RolloutNode(old, old.Pool)), rollout.Compare)
		if n != nil && n.Pool == old.Pool && rollout.Compare(r[i], entry) == 0 {
			r[i] = entry
			return
		}
		f.rosters[old.Pool] = slices.Delete(r, i, i+1)
	}
	if n != nil {
		i, _ := slices.BinarySearchFunc(f.rosters[n.Pool], entry, rollout.Compare)
		f.rosters[n.Pool] = slices.Insert(f.rosters[n.Pool], i, entry)
	}
}
