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

func (f *Fleet) makeRosters() {
	f.rosters = make(map[string]roster, len(f.members))
	for pool, members := range f.members {
		r := make(roster, 0, len(members))
		for _, n := range members {
			r = append(r, new(f.RolloutNode(n, pool)))
		}
		slices.SortFunc(r, rollout.Compare)
		f.rosters[pool] = r
	}
}

// enrol replaces a node's entry. Either record may be nil.
func (f *Fleet) enrol(old, n *Node) {
	if f.rosters == nil {
		return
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
