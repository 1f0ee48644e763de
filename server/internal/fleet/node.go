package fleet

import (
	"bytes"
	"maps"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Node is a node's record, and the pool that follows from it.
type Node struct {
	*record.Node
	// Pool is empty if the node has none, and Unplaced then says why.
	Pool, Unplaced string
	// want is kept for a node of the mirror, since it takes a hash to work it out.
	want *pb.RenderedRef
}

// Key returns the digest of the key that speaks for a node, which may be nil.
func (n *Node) Key() []byte {
	if n == nil {
		return nil
	}
	return n.GetKeyDigest()
}

// Labels returns a node's own labels over those of its Kubernetes node.
func Labels(rec *record.Node) map[string]string {
	if len(rec.GetKubernetes().GetLabels()) == 0 {
		return rec.GetLabels()
	}
	labels := maps.Clone(rec.GetKubernetes().GetLabels())
	maps.Copy(labels, rec.GetLabels())
	return labels
}

// RenderedFor returns the pool that a config's name says it was rendered for, or "".
func RenderedFor(config *pb.RenderedRef) string { return PoolInName(config.GetName()) }

// PoolInName is RenderedFor for a rendered config's name.
func PoolInName(config string) string {
	name := strings.TrimPrefix(config, "rendered-")
	return name[:max(strings.LastIndexByte(name, '-'), 0)]
}

// HeldByServer says whether a node is held and no person asked for that. No user's name has a space.
func HeldByServer(rec *record.Node) bool { return strings.Contains(rec.GetHeldBy(), " ") }

// SameLabels says whether two records of a node place it in the same pool.
func SameLabels(a, b *record.Node) bool {
	return maps.Equal(a.GetLabels(), b.GetLabels()) && maps.Equal(a.GetKubernetes().GetLabels(), b.GetKubernetes().GetLabels())
}

// ReportsOnlyChanges says whether a node speaks protocol level 1. Such a node answers no health request, and does not say
// when checks that failed before its update pass again.
func ReportsOnlyChanges(rec *record.Node) bool { return rec.GetProtocolLevel() < 2 }

// ForgetMachine clears what a record says of the machine behind it, for a key that takes the name over.
func ForgetMachine(rec *record.Node) {
	rec.Session, rec.Current, rec.Report = nil, nil, nil
	rec.HeartbeatAfter, rec.PostponeTime, rec.Trial = 0, nil, nil
	rec.Process, rec.RecentProcesses, rec.Conflict = nil, nil, nil
	rec.Keys = nil
	rec.Trust = nil
	rec.Repair = ""
	rec.Patched, rec.UpgradedBy, rec.Undone, rec.Lacked, rec.RefetchedFor = "", "", false, "", ""
}

// BearsOnGrants says whether a change of a node's record could make a grant to another node of its pool wrong.
func BearsOnGrants(old, rec *record.Node) bool {
	return old.GetHeldBy() != rec.GetHeldBy() ||
		!bytes.Equal(old.GetKeyDigest(), rec.GetKeyDigest()) ||
		old.GetReport().GetUnhealthy() == "" && rec.GetReport().GetUnhealthy() != "" ||
		old.GetConflict().GetSighting() != rec.GetConflict().GetSighting()
}

// Draft returns a copy of the record to change and write. The mirror's own never changes.
func (n *Node) Draft() *record.Node { return proto.CloneOf(n.Node) }
