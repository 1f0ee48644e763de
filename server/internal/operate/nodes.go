package operate

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/guard"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func (o Operator) editNode(n *fleet.Node, action string, edit func(*record.Node)) {
	rec := proto.CloneOf(n.Node)
	if edit(rec); !proto.Equal(rec, n.Node) {
		o.Tx.PutNode(rec)
		to, _ := o.Fleet.Head.Place(fleet.Labels(rec))
		o.Tx.Audit(o.Name, text.Clip(action, 1024), slices.Compact([]string{n.Pool, to})...)
	}
}

// Relabel returns a node's record with the labels that a request asks for.
func Relabel(n *fleet.Node, req *pb.LabelNodeRequest) (*record.Node, error) {
	rec := proto.CloneOf(n.Node)
	rec.Labels = map[string]string{}
	maps.Copy(rec.Labels, n.GetLabels())
	maps.Copy(rec.Labels, req.GetSet())
	for _, key := range req.GetRemove() {
		if _, both := req.GetSet()[key]; both {
			return nil, status.Errorf(codes.InvalidArgument, "label %q is both set and removed; choose one", key)
		}
		delete(rec.Labels, key)
	}
	return rec, nil
}

// Label changes a node's labels. It refuses a move by which the node loses something, unless that is forced, or the node
// is held and so touches nothing before someone has looked at its plan.
func (o Operator) Label(n *fleet.Node, req *pb.LabelNodeRequest) error {
	labelled, err := Relabel(n, req)
	if err != nil {
		return err
	}
	if loss := guard.Move(o.Fleet.Head, n, fleet.Labels(labelled)); loss != nil && !req.GetForce() && n.GetHeldBy() == "" {
		return status.Errorf(codes.FailedPrecondition, "%s; --dry-run shows the plan, and --force goes ahead", loss)
	}
	if to, _ := o.Fleet.Head.Place(fleet.Labels(labelled)); to != n.Pool {
		o.KeepOthersWaiting(n.Pool)
	}
	action := "label node " + n.GetName()
	for _, key := range slices.Sorted(maps.Keys(req.GetSet())) {
		action += " " + key + "=" + req.GetSet()[key]
	}
	for _, key := range req.GetRemove() {
		action += " " + key + "-"
	}
	o.editNode(n, action+forced(req.GetForce()), func(rec *record.Node) { rec.Labels = labelled.GetLabels() })
	return nil
}

// Retry lets a node that failed, or that lacks a version of its patch, try again.
func (o Operator) Retry(n *fleet.Node) error {
	if o.Fleet.Failure(n) == nil && o.Fleet.Lack(n) != "" {
		o.editNode(n, "retry node "+n.GetName(), func(rec *record.Node) { rec.Lacked = "" })
		return nil
	}
	if o.Fleet.Failure(n) == nil {
		return status.Errorf(codes.FailedPrecondition, "node %[1]s has not failed on its present target, so there is nothing to retry; "+
			"`lockstep get nodes %[1]s` says what it waits for", n.GetName())
	}
	for _, latch := range o.Fleet.Latches(n.Pool) {
		if failure := proto.CloneOf(o.Fleet.Failures[latch][n.GetName()]); failure != nil {
			failure.Retry = true
			o.Tx.PutFailure(latch, n.GetName(), failure)
		}
	}
	o.Tx.Audit(o.Name, "retry node "+n.GetName(), n.Pool)
	return nil
}

// SkipDrain lets a node go on without finishing its drain.
func (o Operator) SkipDrain(n *fleet.Node) error {
	// After an unplanned reboot a node drains again, in a later phase.
	a, again := n.GetAttempt(), n.GetReport().GetProblem() == pb.Problem_PROBLEM_DRAIN_FAILING
	if fleet.LastEvent(a).GetPhase() != phase.Granted && !again || a.GetCost() < pb.Cost_COST_DRAIN {
		return status.Errorf(codes.FailedPrecondition, "node %[1]s is not draining; `lockstep get nodes %[1]s` says what it is doing", n.GetName())
	}
	o.editNode(n, "skip the drain of node "+n.GetName(), func(rec *record.Node) { rec.Attempt.DrainSkippedBy = o.Name })
	return nil
}

// Hold sets a node aside.
func (o Operator) Hold(n *fleet.Node) {
	o.editNode(n, "hold node "+n.GetName(), o.hold)
}

func (o Operator) hold(rec *record.Node) {
	if rec.GetHeldBy() == "" || fleet.HeldByServer(rec) {
		rec.HeldBy = o.Name
	}
}

// Unhold lifts a hold.
func (o Operator) Unhold(n *fleet.Node) {
	o.editNode(n, "unhold node "+n.GetName(), func(rec *record.Node) { rec.HeldBy, rec.Withheld = "", false })
}

// Release holds a node, and takes its slot: when it has undone its attempt if it can be told to, and otherwise at once.
func (o Operator) Release(n *fleet.Node, force bool) {
	o.editNode(n, "release node "+n.GetName()+forced(force), func(rec *record.Node) {
		// An earlier release, while the node was offline, may have ended the attempt and left its package manager running.
		if force && (rec.GetSlot() != nil || fleet.TakenAway(rec.GetAttempt())) {
			rec.TakenAway = cmp.Or(rec.GetSlot().GetStray(), rec.GetAttempt().GetId())
		}
		if o.hold(rec); rec.GetSlot() == nil {
			return
		}
		open := fleet.IsOpen(rec.GetAttempt())
		if open {
			rec.Attempt.ReleasedBy = o.Name
		}
		if open && !force && o.Fleet.Connected(n) {
			return
		}
		if rec.Slot = nil; open {
			o.Tx.Record(rec.GetAttempt(), phase.Abandoned, "released by "+o.Name+", without the node's word that it is back in service").
				Reason = pb.FailureReason_FAILURE_REASON_RELEASED
		}
	})
}

// Delete forgets a node.
func (o Operator) Delete(n *fleet.Node, force bool) error {
	if slot := n.GetSlot(); slot != nil && !force {
		return status.Errorf(codes.FailedPrecondition, "node %s has held a slot of pool %s for %s and is in phase %s, so it may be out of service; "+
			"wait for it, or pass --force to free the slot for another node", n.GetName(), slot.GetPool(),
			text.Age(o.Tx.Now.Sub(slot.GetTime().AsTime())), phase.Name(fleet.LastEvent(n.GetAttempt()).GetPhase()))
	}
	o.KeepOthersWaiting(n.Pool)
	o.Tx.DeleteNode(n, o.Name)
	o.Tx.Audit(o.Name, "delete node "+n.GetName()+forced(force), n.Pool)
	return nil
}

func forced(force bool) string {
	if force {
		return " by force"
	}
	return ""
}
