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

// Fleet is what a forecast needs of the fleet's records. It stays good after the mirror has moved on.
type Fleet struct {
	nodes  []*node
	paused map[string]bool
}

type node struct {
	*record.Node
	connected, owesReboot bool
	// from is its pool before the apply.
	from string
}

// Snapshot copies little, so that the mirror is not held up while the plan is made.
func Snapshot(f *fleet.Fleet) Fleet {
	s := Fleet{paused: map[string]bool{}}
	for _, n := range f.Nodes {
		s.nodes = append(s.nodes, &node{Node: n.Node, connected: f.Connected(n), owesReboot: f.Reboot(n) != nil})
	}
	for pool, progress := range f.Progress {
		s.paused[pool] = progress.GetPausedBy() != ""
	}
	return s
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

// place returns the nodes of each pool after the apply, by name, and the moves that this takes.
func (f *forecaster) place() (map[string][]*node, []*pb.PoolMove) {
	slices.SortFunc(f.Fleet.nodes, func(a, b *node) int { return cmp.Compare(a.GetName(), b.GetName()) })
	members, moves := map[string][]*node{}, map[[3]string]*pb.PoolMove{}
	for _, n := range f.Fleet.nodes {
		labels := fleet.Labels(n.Node)
		n.from, _ = f.Before.PoolOf(labels)
		to, why := f.After.PoolOf(labels)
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
