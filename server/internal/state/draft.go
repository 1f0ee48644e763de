package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Draft returns a copy of the record for a step of the protocol, at a fraction of the cost of proto.Clone. Its report
// and stray attempt are its own. Its other fields and its attempt's may be set, and events added, but what they point to is
// shared with the mirror.
func (n *Node) Draft() *record.Node {
	rec := &record.Node{
		Name: n.Name, Labels: n.Labels, KeyDigest: n.KeyDigest, JoinTime: n.JoinTime, Session: n.Session, Current: n.Current,
		Slot: n.Slot, Report: proto.CloneOf(n.Report), Version: n.Version, BootId: n.BootId, Capabilities: n.Capabilities,
		NextArchive: n.NextArchive, Stray: proto.CloneOf(n.Stray), Kubernetes: n.Kubernetes, HeldBy: n.HeldBy,
		Rebooted: n.Rebooted, LastSession: n.LastSession,
	}
	keepUnknown(rec, n.Node)
	if a := n.Attempt; a != nil {
		rec.Attempt = &record.Attempt{
			Id: a.Id, Pool: a.Pool, Target: a.Target, Cost: a.Cost, FailingChecks: a.FailingChecks, Events: slices.Clip(a.Events),
			Evicted: a.Evicted, DrainSkippedBy: a.DrainSkippedBy, Reboot: a.Reboot, ReleasedBy: a.ReleasedBy,
		}
		keepUnknown(rec.Attempt, a)
	}
	return rec
}

// keepUnknown carries along what a later release has written.
func keepUnknown(to, from proto.Message) {
	if unknown := from.ProtoReflect().GetUnknown(); len(unknown) > 0 {
		to.ProtoReflect().SetUnknown(unknown)
	}
}
