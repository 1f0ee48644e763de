package forecast

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

type node struct {
	*record.Node
	connected, owesReboot bool
	// from is its pool before the apply.
	from string
}

// hasCore says whether the machine is of a kind that comes with the user core: one with an OS image, or a sandbox.
func (n *node) hasCore() bool { return n.GetCapabilities().GetOsBackend() != "" }

// underWay returns the target of an update that the node may finish before it takes another, or nil.
func (n *node) underWay() *pb.RenderedRef {
	if attempt := n.GetAttempt(); fleet.IsOpen(attempt) && fleet.LastEvent(attempt).GetPhase() != phase.Fetched {
		return attempt.GetTarget()
	}
	return nil
}

// place makes the fleet what the change would make it. It returns the nodes of each pool by name, and the moves that this takes.
func (f *forecaster) place() (map[string][]*node, []*pb.PoolMove) {
	f.Fleet.SetHead(f.Before)
	before := maps.Clone(f.Fleet.Nodes)
	if f.Relabelled != nil {
		f.Fleet.SetNode(f.Relabelled.GetName(), f.Relabelled)
	}
	f.Fleet.SetHead(f.After)
	f.Fleet.Settle()
	members, moves := map[string][]*node{}, map[[3]string]*pb.PoolMove{}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		placed := f.Fleet.Nodes[name]
		n := &node{Node: placed.Node, connected: f.Fleet.Connected(placed), owesReboot: f.Fleet.Reboot(placed) != nil, from: before[name].Pool}
		to, why := placed.Pool, placed.Unplaced
		if members[to] = append(members[to], n); to == n.from {
			continue
		}
		key := [3]string{n.from, to, why}
		if moves[key] == nil {
			moves[key] = &pb.PoolMove{From: n.from, To: to, Message: why}
		}
		moves[key].Nodes = append(moves[key].Nodes, n.GetName())
	}
	return members, slices.SortedFunc(maps.Values(moves), func(a, b *pb.PoolMove) int {
		return cmp.Or(cmp.Compare(a.GetFrom(), b.GetFrom()), cmp.Compare(a.GetTo(), b.GetTo()), cmp.Compare(a.GetMessage(), b.GetMessage()))
	})
}
