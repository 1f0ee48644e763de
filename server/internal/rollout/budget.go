package rollout

// budget is how many nodes are unavailable, in the pool and in each zone.
type budget struct {
	used int
	// byZone has only the zones with unavailable nodes.
	byZone map[string]int
}

func newBudget(unavailable ...[]*Node) *budget {
	b := &budget{byZone: map[string]int{}}
	for _, nodes := range unavailable {
		for _, n := range nodes {
			b.charge(n)
		}
	}
	return b
}

func (b *budget) charge(n *Node) {
	b.used++
	b.byZone[n.Zone]++
}

// disturbedBesides says whether any other zone has an unavailable node.
func (b *budget) disturbedBesides(zone string) bool {
	return len(b.byZone) > min(b.byZone[zone], 1)
}
