package fleet

import "maps"

// CopyFor returns as much of the fleet as it takes to work out one node's inputs, in its own pool or in another.
func (f *Fleet) CopyFor(n *Node, other string) *Fleet {
	c := New()
	c.Head = f.Head
	c.SetFacts(n.GetName(), f.PackedFacts(n))
	for _, holder := range []Holder{{Node: n.GetName()}, {Pool: n.Pool}, {Pool: other}} {
		c.Secrets[holder] = maps.Clone(f.Secrets[holder])
	}
	return c
}
