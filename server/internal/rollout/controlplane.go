package rollout

import (
	"fmt"
	"slices"
)

// controlPlane is the control-plane nodes that are out of service, in the whole fleet. They go one at a time whatever
// their pools allow, because the cluster's etcd stops when it loses a majority of them.
type controlPlane struct{ out []*Node }

// newControlPlane counts offline nodes even in a pool that ignores those, as etcd does not ignore them.
// Only a person can set one aside.
func newControlPlane(own, others []*Node) controlPlane {
	return controlPlane{those(slices.Concat(own, others), func(n *Node) bool {
		return n.Slot || (n.HeldBy == "" || n.HeldByServer) && (away(n) || n.Ill() && !n.OnlyChanges)
	})}
}

func away(n *Node) bool { return !n.Connected || n.OtherOut || n.NotReady }

// inTheWay returns the nodes that a node must wait for. As with a pool's limit, an ill node does not wait for others
// that are only ill, since the update may be the cure for all of them.
func (c *controlPlane) inTheWay(n *Node) []*Node {
	if !n.ControlPlane {
		return nil
	}
	return those(c.out, func(other *Node) bool {
		return other.Name != n.Name && (!n.Ill() || other.Slot || away(other))
	})
}

func (c *controlPlane) takes(n *Node) bool { return len(c.inTheWay(n)) == 0 }

// charge counts a grant.
func (c *controlPlane) charge(n *Node) {
	if n.ControlPlane {
		c.out = append(c.out, &Node{Name: n.Name, Slot: true})
	}
}

// controlPlaneWait says which control-plane nodes hold up a pool in which no node is updating, or returns "".
func (d *Decision) controlPlaneWait() string {
	if len(d.gate.controlPlane.out) == 0 || len(d.census.holders)+len(d.Grants) > 0 {
		return ""
	}
	waiting := d.waiting(forControlPlane)
	if waiting == nil {
		return ""
	}
	out := d.gate.controlPlane.inTheWay(slices.MinFunc(waiting, byName))
	if updating := those(out, func(n *Node) bool { return n.Slot }); len(updating) > 0 {
		return fmt.Sprintf("control-plane nodes go one at a time, and it is the turn of %s", names(updating))
	}
	return fmt.Sprintf("control-plane nodes go one at a time, and others are offline, unhealthy or not Ready (%s); "+
		"mend them, or set them aside with `lockstep node hold`", names(out))
}
