package show

import (
	"fmt"
	"io"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Keys lists revoked keys.
func Keys(resp *pb.ListKeysResponse) Table {
	t := Table{Header: []string{"FINGERPRINT", "ACKNOWLEDGED", "REVOKED", "AUTHOR", "COMMENT"}}
	for _, k := range resp.GetKeys() {
		done := fmt.Sprintf("%d/%d", resp.GetNodeCount()-k.GetPendingCount(), resp.GetNodeCount())
		t.add(k.GetFingerprint(), k.GetFingerprint(), done, clock(k.GetRevokeTime()), k.GetAuthor(), k.GetComment())
	}
	return t
}

// PendingNodes lists the nodes that have yet to acknowledge a revoked key, if there are any.
func PendingNodes(w io.Writer, nodes []*pb.PendingNode) {
	t := Table{Header: []string{"NODE", "KEYS", "WHY"}}
	for _, n := range nodes {
		t.add(n.GetName(), n.GetName(), number(n.GetKeyCount()), WhyPending(n))
	}
	section(w, "Not done", t)
}

// WhyPending says why a node has yet to acknowledge a revoked key.
func WhyPending(n *pb.PendingNode) string {
	switch n.GetReason() {
	case pb.PendingReason_PENDING_REASON_OFFLINE:
		return "offline"
	case pb.PendingReason_PENDING_REASON_UNSUPPORTED:
		return "its daemon cannot revoke keys; upgrade lockstep-node"
	case pb.PendingReason_PENDING_REASON_FAILING:
		return "failing: " + n.GetMessage()
	case pb.PendingReason_PENDING_REASON_TWO_MACHINES:
		return "two machines may have its identity; see `lockstep get nodes " + n.GetName() + "`"
	default:
		return "has not answered yet"
	}
}
