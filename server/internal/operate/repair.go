package operate

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// CheckAnswers refuses a node whose daemon would pass over a question or a repair in silence.
func CheckAnswers(n *fleet.Node) error {
	switch {
	case n.GetCapabilities() == nil:
		return status.Errorf(codes.FailedPrecondition, "node %s has never connected; start its daemon first", n.GetName())
	case !n.GetCapabilities().GetAnswers():
		return status.Errorf(codes.FailedPrecondition, "the daemon of node %s is too old to send logs or diffs, or to repair on request; "+
			"upgrade lockstep-node first", n.GetName())
	}
	return nil
}

// Repair asks a node to put its drift right once, and returns the id of that repair. One that has yet to be granted stands for
// this one too, since a node looks at its machine again at the grant.
func (o Operator) Repair(n *fleet.Node, id string) (string, error) {
	if err := CheckAnswers(n); err != nil {
		return "", err
	}
	if o.Fleet.Want(n) == nil {
		return "", status.Errorf(codes.FailedPrecondition, "node %[1]s has no target to go by; `lockstep get nodes %[1]s` says why", n.GetName())
	}
	if n.GetRepair() != "" && !repairing(n) {
		return n.GetRepair(), nil
	}
	o.editNode(n, "repair node "+n.GetName(), func(rec *record.Node) { rec.Repair = id })
	return id, nil
}

// CancelRepair takes back a repair that has not been granted.
func (o Operator) CancelRepair(n *fleet.Node) error {
	switch {
	case n.GetRepair() == "":
		return status.Errorf(codes.FailedPrecondition, "node %s has no repair that waits", n.GetName())
	case repairing(n):
		return status.Errorf(codes.FailedPrecondition, "the repair of node %[1]s is under way; `lockstep node release %[1]s` ends it", n.GetName())
	}
	o.editNode(n, "cancel the repair of node "+n.GetName(), func(rec *record.Node) { rec.Repair = "" })
	return nil
}

// repairing says whether the repair that a node is asked for has been granted, and has not ended.
func repairing(n *fleet.Node) bool {
	a := n.GetAttempt()
	return a.GetRepair() == n.GetRepair() && fleet.IsOpen(a) && fleet.LastEvent(a).GetPhase() != phase.Fetched
}
