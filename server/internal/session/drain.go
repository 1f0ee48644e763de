package session

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// clusterTimeout bounds one call's work in Kubernetes, well within what a node waits for an answer.
const clusterTimeout = 15 * time.Second

var errNoCluster = errors.New("this is a Kubernetes node, but this server has no --kubeconfig; pass it, or write rollout.kubernetes: Ignore in the pool")

// drains says whether the server has a part in a node's drain. A node that was once seen in Kubernetes stays one, so
// that a forgotten flag is an error and not a skipped drain.
func (s *Service) drains(f *fleet.Fleet, n *fleet.Node) bool {
	return f.UsesKubernetes(n) && (s.cluster != nil || n.GetKubernetes() != nil)
}

// drain makes one try at the server's part of a node's drain or undrain.
func (c *session) drain(ctx context.Context, req *pb.DrainRequest) (*pb.DrainProgress, error) {
	var n *fleet.Node
	var wanted bool
	err := c.state.Read(ctx, func(f *fleet.Fleet) (err error) {
		if n, err = c.owned(f); err == nil {
			wanted = c.drains(f, n)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	attempt := n.GetAttempt()
	granted := fleet.IsOpen(attempt) && attempt.GetId() == req.GetAttempt() && reached(attempt, phase.Granted) && attempt.GetCost() >= pb.Cost_COST_DRAIN
	if !req.GetUndo() && !granted {
		return nil, refusal("only an attempt that was granted a drain may ask for one")
	}

	call, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	var waiting string
	switch {
	case n.Impersonates():
	case c.cluster != nil && req.GetUndo(): // Also in a pool that has opted out since the drain.
		bootID := n.GetBootId()
		if n.GetCapabilities().GetSandbox() {
			bootID = "" // It is made up, and no kubelet reports it.
		}
		waiting, err = c.cluster.Undrain(call, n.GetName(), bootID)
	case !wanted:
	case c.cluster == nil:
		err = errNoCluster
	default:
		waiting, err = c.cluster.Drain(call, n.GetName())
	}
	switch {
	case err != nil:
		return &pb.DrainProgress{Failing: true, Message: clean(err.Error())}, nil
	case waiting != "":
		return &pb.DrainProgress{Message: clean(waiting)}, nil
	case req.GetUndo() || !wanted:
		return &pb.DrainProgress{Done: true}, nil
	}
	return &pb.DrainProgress{Done: true}, c.update(ctx, func(_ *fleet.Fleet, tx *state.Tx, n *fleet.Node) error {
		if a := n.GetAttempt(); a.GetId() == req.GetAttempt() && !a.GetEvicted() {
			rec := proto.CloneOf(n.Node)
			rec.Attempt.Evicted = true
			tx.PutNode(rec)
		}
		return nil
	})
}

// checkDrained refuses Drained from an agent that left out the server's part.
func (s *Service) checkDrained(f *fleet.Fleet, n *fleet.Node, ack *pb.Acknowledgement) error {
	a := n.GetAttempt()
	if ack.GetPhase() == phase.Drained && !reached(a, phase.Drained) && s.drains(f, n) && !a.GetEvicted() && a.GetDrainSkippedBy() == "" {
		return refusal("the node's pods have not been evicted; ask the server to drain it first")
	}
	return nil
}
