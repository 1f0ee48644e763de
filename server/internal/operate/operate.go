// Package operate is what an operator can do to a rollout. Each function checks a request against the fleet, and puts its
// effect and its audit record in a transaction. It does no I/O.
package operate

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/restore"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// Operator is someone at work in one transaction. The pools and nodes that it is given exist, and are in its scope.
type Operator struct {
	Name  string
	Scope access.Scope
	// Audience says whether its errors may quote nodes.
	Audience view.Audience
	Fleet    *fleet.Fleet
	Tx       *state.Tx
}

func (o Operator) edit(pool, action string, edit func(*record.Progress)) {
	if o.Tx.EditProgress(pool, edit) {
		o.Tx.Audit(o.Name, action, pool)
	}
}

// doing says what a pool is doing or waits for.
func (o Operator) doing(pool string) string {
	return o.Audience.Pool(o.Fleet, pool, o.Tx.Now).GetMessage()
}

// Pause stops new grants.
func (o Operator) Pause(pool string) {
	o.edit(pool, "pause pool "+pool, func(p *record.Progress) { p.PausedBy = cmp.Or(p.GetPausedBy(), o.Name) })
}

// Resume lifts the operator's pause.
func (o Operator) Resume(pool string) {
	o.edit(pool, "resume pool "+pool, func(p *record.Progress) { p.PausedBy = "" })
}

// GoBack lets the nodes that a pool's status reports as ahead of a restored backup take its target, and no others: the
// operator has been told of no others. It takes as many as one transaction holds, and says whether there were any.
func (o Operator) GoBack(pool string) bool {
	_, decision := o.Fleet.Decide(pool, o.Tx.Now)
	reported := map[string]bool{}
	for _, n := range decision.Ahead() {
		reported[n.Name] = true
	}
	released := restore.Release(o.Tx, o.Fleet.Members(pool), func(n *fleet.Node) bool { return reported[n.GetName()] })
	if len(released) == 0 {
		return false
	}
	o.Tx.Audit(o.Name, fmt.Sprintf("send nodes that are ahead of the backup to the target of pool %s: %s", pool, strings.Join(released, ", ")), pool)
	return true
}

// Forget forgets some nodes' failures.
func (o Operator) Forget(latch fleet.Latch, nodes []string) {
	for _, node := range nodes {
		o.Tx.DeleteFailure(latch, node)
	}
	o.Tx.EditProgress(latch.Pool, func(p *record.Progress) { p.Retries++ })
	o.Tx.Audit(o.Name, "retry pool "+latch.Pool, latch.Pool)
}

// Approve approves the step whose nodes are done, and returns its number.
func (o Operator) Approve(req *pb.ApprovePoolRequest) (int32, error) {
	pool, target := req.GetName(), o.Fleet.Target(req.GetName()).GetName()
	if req.GetTarget() != "" && req.GetTarget() != target {
		return 0, status.Errorf(codes.Aborted, "the target of pool %s is %s, not %.200q; look at it before you approve", pool, target, req.GetTarget())
	}
	_, d := o.Fleet.Decide(pool, o.Tx.Now)
	if step := req.GetStep(); step != 0 && d.Step != 0 && int(step) != d.Step {
		return 0, status.Errorf(codes.Aborted, "pool %s is at step %d, not %d; look at it before you approve", pool, d.Step, step)
	}
	if !d.Approvable {
		return 0, status.Errorf(codes.FailedPrecondition, "no step of pool %s waits for approval (%s)", pool, o.doing(pool))
	}
	o.Tx.RequirePool(pool)
	if o.Fleet.Task(pool).Kind == rollout.Patch {
		target = "the patch of pool " + pool
	}
	o.edit(pool, fmt.Sprintf("approve step %d of %s", d.Step, target), func(p *record.Progress) {
		p.Steps = proto.CloneOf(o.Fleet.Steps(pool))
		p.Steps.Approved = int32(d.Step)
	})
	return int32(d.Step), nil
}

// Reboot starts a rolling reboot, or cancels it.
func (o Operator) Reboot(req *pb.RebootPoolRequest) error {
	pool := req.GetName()
	_, d := o.Fleet.Decide(pool, o.Tx.Now)
	switch going, busy := o.Fleet.Progress[pool].GetReboot() != nil, o.checkNoTask(pool); {
	case req.GetCancel() && !going:
		return status.Errorf(codes.FailedPrecondition, "pool %s has no rolling reboot under way", pool)
	case req.GetCancel():
		o.edit(pool, "cancel the reboot of pool "+pool, fleet.EndTask)
	case busy != nil:
		return busy
	case o.Fleet.Target(pool) == nil:
		return status.Errorf(codes.FailedPrecondition, "pool %s has no target yet, so its nodes make no attempts", pool)
	case !o.Fleet.Proven(pool) && d.Step > 0 && len(o.Fleet.Members(pool)) > 0:
		return status.Errorf(codes.FailedPrecondition, "the target of pool %s has yet to pass its steps (%s); reboot once it has", pool, o.doing(pool))
	default:
		reboot := &pb.Reboot{Id: strconv.FormatInt(o.Tx.Sequence(), 36), IfRequired: req.GetIfRequired()}
		o.edit(pool, "reboot pool "+pool, func(p *record.Progress) {
			fleet.NotePatch(p, d)
			fleet.EndTask(p)
			p.Reboot, p.RebootTime = reboot, timestamppb.New(o.Tx.Now)
		})
	}
	return nil
}
