package revoke

import (
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// Status lists the revoked keys, or only those that are named, with the nodes that have yet to acknowledge them.
func Status(f *fleet.Fleet, only []string) *pb.ListKeysResponse {
	resp := &pb.ListKeysResponse{NodeCount: int32(len(f.Nodes))}
	entries, listed := f.Keys.GetEntries(), sshkey.Set{}
	// positions says where each listed key is among the entries, in rising order.
	var positions []int
	for _, e := range sshkey.InForce(entries) {
		if key := e.GetFingerprint(); !listed[key] && (len(only) == 0 || slices.Contains(only, key)) {
			listed[key], positions = true, append(positions, slices.Index(entries, e))
			resp.Keys = append(resp.Keys, &pb.RevokedKey{Fingerprint: key, Comment: e.GetComment(), Author: e.GetAuthor(), RevokeTime: e.GetTime()})
		}
	}
	for name, n := range f.Nodes {
		acknowledged, reason := f.KeysAcknowledged(n)
		if first, _ := slices.BinarySearch(positions, acknowledged); first < len(positions) {
			resp.Keys[first].PendingCount++
			resp.PendingNodes = append(resp.PendingNodes, &pb.PendingNode{
				Name: name, Reason: reason, Message: n.GetKeys().GetProblem(), KeyCount: int32(len(positions) - first),
			})
		}
	}
	for i := 1; i < len(resp.Keys); i++ { // A node that lacks one key lacks all later ones.
		resp.Keys[i].PendingCount += resp.Keys[i-1].GetPendingCount()
	}
	slices.SortFunc(resp.PendingNodes, func(a, b *pb.PendingNode) int { return strings.Compare(a.GetName(), b.GetName()) })
	return resp
}
