package state

import (
	"bytes"
	"slices"
	"sync"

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
		Rebooted: n.Rebooted, LastSession: n.LastSession, Restored: n.Restored, KeyTime: n.KeyTime,
		ProtocolLevel: n.ProtocolLevel, HeartbeatAfter: n.HeartbeatAfter, PostponeTime: n.PostponeTime,
		Process: n.Process, RecentProcesses: n.RecentProcesses, Conflict: n.Conflict,
	}
	keepUnknown(rec, n.Node)
	if a := n.Attempt; a != nil {
		rec.Attempt = &record.Attempt{
			Id: a.Id, Pool: a.Pool, Target: a.Target, Cost: a.Cost, FailingChecks: a.FailingChecks, Events: slices.Clip(a.Events),
			Evicted: a.Evicted, DrainSkippedBy: a.DrainSkippedBy, Reboot: a.Reboot, ReleasedBy: a.ReleasedBy,
			GrantedIll: a.GrantedIll, Forgotten: a.Forgotten,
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

// PutDraft is PutNode for a record that nothing changes afterwards, which the mirror can therefore take as it is.
func (tx *Tx) PutDraft(rec *record.Node) {
	tx.PutNode(rec)
	tx.drafts.keep(rec, tx.txn.Put[len(tx.txn.Put)-1].Value)
}

// drafts are the records that this server last tried to write, by node. They spare the mirror decoding its own writes, and
// tell it nothing: one is used only when the watch brings the very same bytes.
type drafts struct {
	mu     sync.Mutex
	byNode map[string]draft
}

type draft struct {
	rec   *record.Node
	value []byte
}

func (d *drafts) keep(rec *record.Node, value []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byNode == nil {
		d.byNode = map[string]draft{}
	}
	d.byNode[rec.GetName()] = draft{rec, value}
}

// take forgets a node's draft, and returns it if it has the stored value.
func (d *drafts) take(name string, value []byte) *record.Node {
	d.mu.Lock()
	defer d.mu.Unlock()
	kept := d.byNode[name]
	if delete(d.byNode, name); !bytes.Equal(kept.value, value) {
		return nil
	}
	return kept.rec
}
