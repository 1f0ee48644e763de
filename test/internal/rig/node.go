package rig

import (
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// WholeUpdate is what Phases returns for an update that drains and reboots.
const WholeUpdate = "Fetched Granted Drained Staged Rebooting Verified Done"

// Node asks the server about one node, whatever it runs in.
type Node struct {
	Fleet *Fleet
	Name  string
}

// Node returns the node of a name, which need not have joined yet.
func (f *Fleet) Node(name string) *Node { return &Node{Fleet: f, Name: name} }

// Status returns nil if the server does not know the node, or does not answer.
func (n *Node) Status() *pb.Node {
	if nodes, err := n.Fleet.API.Nodes(n.Fleet.t.Context(), &pb.ListNodesRequest{Name: n.Name}); err == nil {
		return nodes[0]
	}
	return nil
}

// Await waits until the node is in a phase.
func (n *Node) Await(p pb.Phase) {
	n.Fleet.t.Helper()
	Eventually(n.Fleet.t, n.Name+" is in phase "+phase.Name(p), func() bool { return n.Status().GetPhase() == p })
}

// Phases returns the node's events for one rendered config.
func (n *Node) Phases(config string) string {
	n.Fleet.t.Helper()
	events, err := n.Fleet.API.Events(n.Fleet.t.Context(), &pb.ListEventsRequest{Node: n.Name})
	Must(n.Fleet.t, err)
	var names []string
	for _, e := range events {
		if e.GetConfig() == config {
			names = append(names, phase.Name(e.GetPhase()))
		}
	}
	return strings.Join(names, " ")
}

// AwaitMessage waits until the node's message says something.
func (n *Node) AwaitMessage(says string) {
	n.Fleet.t.Helper()
	Eventually(n.Fleet.t, n.Name+" says "+says, func() bool { return strings.Contains(n.Status().GetMessage(), says) })
}

// AwaitDrift waits until the node reports drift in exactly these paths.
func (n *Node) AwaitDrift(paths ...string) {
	n.Fleet.t.Helper()
	Eventually(n.Fleet.t, n.Name+" reports drift in "+strings.Join(paths, ", "), func() bool { return slices.Equal(n.Status().GetDrifted(), paths) })
}
