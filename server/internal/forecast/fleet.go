package forecast

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

type node struct {
	*record.Node
	connected, owesReboot bool
	// from is its pool before the apply.
	from   string
	placed *fleet.Node
	// wanted and want are the hashes of its want before and after the apply, and hadInputs and inputs go with those.
	wanted, want      string
	hadInputs, inputs *pb.Inputs
	// mayGetOtherInputs means that its templates may make something else, even if they and the shared values stay.
	mayGetOtherInputs bool
	// signature is zero unless its way has templates or secrets.
	signature
}

// wantOf returns the hash of a node's want. One that is withheld is forecast as if it were not.
func wantOf(f *fleet.Fleet, n *fleet.Node) string {
	return cmp.Or(f.Want(n).GetHash(), f.Head.Pools[n.Pool].GetTarget().GetHash())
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

// complete adds what the change makes of a node.
func (f *forecaster) complete(n *node, placed *fleet.Node) {
	n.Node, n.placed, n.connected, n.owesReboot = placed.Node, placed, f.Fleet.Connected(placed), f.Fleet.Reboot(placed) != nil
	n.want, n.inputs = wantOf(f.Fleet, placed), f.Fleet.Inputs(placed)
	if !f.Blinded {
		n.mayGetOtherInputs = n.hadInputs.GetValues() != n.inputs.GetValues() || !maps.Equal(n.hadInputs.GetLabels(), n.inputs.GetLabels())
		return
	}
	// A viewer must not learn which nodes have values of their own, so all of a pool's are taken to get others.
	if n.mayGetOtherInputs = !proto.Equal(f.Before.Pools[n.from].GetNodeValues(), f.After.Pools[placed.Pool].GetNodeValues()); n.mayGetOtherInputs {
		n.want = "unknown"
	}
}

// place makes the fleet what the change would make it. It returns the nodes of each pool by name, and the moves that this takes.
func (f *forecaster) place() (map[string][]*node, []*pb.PoolMove) {
	own := make(map[string]bool, len(f.Fleet.Nodes))
	for name, n := range f.Fleet.Nodes {
		own[name] = f.Scope.Has(n.Pool)
	}
	f.Fleet.SetHead(f.Before)
	before := make(map[string]*node, len(f.Fleet.Nodes))
	for name, n := range f.Fleet.Nodes {
		if own[name] && f.Scope.Has(n.Pool) {
			before[name] = &node{from: n.Pool, wanted: wantOf(f.Fleet, n), hadInputs: f.Fleet.Inputs(n)}
		}
	}
	if f.Relabelled != nil {
		f.Fleet.SetNode(f.Relabelled.GetName(), f.Relabelled)
	}
	f.Fleet.SetHead(f.After)
	f.Fleet.Settle()
	members, moves := map[string][]*node{}, map[[3]string]*pb.PoolMove{}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		n, placed := before[name], f.Fleet.Nodes[name]
		f.complete(n, placed)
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
