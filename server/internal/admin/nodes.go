package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

func noNode(name string) error {
	return status.Errorf(codes.NotFound, "there is no node %q; `lockstep get nodes` lists them", name)
}

// ListNodes implements pb.AdminServiceServer.
func (s *Service) ListNodes(ctx context.Context, req *pb.ListNodesRequest) (resp *pb.ListNodesResponse, err error) {
	err = s.state.Read(ctx, func(f *state.Fleet) error {
		if name := req.GetName(); name != "" && f.Nodes[name] == nil {
			return noNode(name)
		}
		resp = &pb.ListNodesResponse{Nodes: view.Nodes(f, req.GetName(), req.GetPool())}
		return checkPoolFilter(f, req.GetPool())
	})
	return resp, err
}

// WatchNodes implements pb.AdminServiceServer.
func (s *Service) WatchNodes(req *pb.WatchNodesRequest, stream pb.AdminService_WatchNodesServer) error {
	var sent map[string]*pb.Node
	return s.follow(stream.Context(), func(bool) error {
		var nodes []*pb.Node
		s.state.Peek(func(f *state.Fleet) { nodes = view.Nodes(f, req.GetName(), req.GetPool()) })
		resp, now, first := &pb.WatchNodesResponse{}, make(map[string]*pb.Node, len(nodes)), sent == nil
		for _, n := range nodes {
			if now[n.GetName()] = n; !proto.Equal(n, sent[n.GetName()]) {
				resp.Nodes = append(resp.Nodes, n)
			}
			delete(sent, n.GetName())
		}
		resp.Removed, sent = slices.Sorted(maps.Keys(sent)), now
		if !first && len(resp.GetNodes())+len(resp.GetRemoved()) == 0 {
			return nil
		}
		return stream.Send(resp)
	})
}

// LabelNode implements pb.AdminServiceServer.
func (s *Service) LabelNode(ctx context.Context, req *pb.LabelNodeRequest) (*pb.LabelNodeResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), func(_ *state.Fleet, tx *state.Tx, n *state.Node) error {
		labels := map[string]string{}
		maps.Copy(labels, n.GetLabels())
		maps.Copy(labels, req.GetSet())
		for _, key := range req.GetRemove() {
			if _, both := req.GetSet()[key]; both {
				return status.Errorf(codes.InvalidArgument, "label %q is both set and removed; choose one", key)
			}
			delete(labels, key)
		}
		if !maps.Equal(labels, n.GetLabels()) {
			rec := proto.CloneOf(n.Node)
			rec.Labels = labels
			tx.PutNode(rec)
			tx.Audit(actor(ctx), text.Clip(fmt.Sprintf("label node %s: set %v, remove %q", n.GetName(), req.GetSet(), req.GetRemove()), 1024))
		}
		return checkLabels(labels)
	})
	return &pb.LabelNodeResponse{Node: node}, err
}

// RetryNode implements pb.AdminServiceServer.
func (s *Service) RetryNode(ctx context.Context, req *pb.RetryNodeRequest) (*pb.RetryNodeResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), func(f *state.Fleet, tx *state.Tx, n *state.Node) error {
		latch := f.Latch(n.Pool)
		failure := proto.CloneOf(f.Failures[latch][n.GetName()].Failure)
		if failure == nil {
			return status.Errorf(codes.FailedPrecondition, "node %[1]s has not failed on its present target, so there is nothing to retry; "+
				"`lockstep get nodes %[1]s` says what it waits for", n.GetName())
		}
		failure.Retry = true
		tx.PutFailure(latch, n.GetName(), failure)
		tx.Audit(actor(ctx), "retry node "+n.GetName())
		return nil
	})
	return &pb.RetryNodeResponse{Node: node}, err
}

// SkipDrain implements pb.AdminServiceServer.
func (s *Service) SkipDrain(ctx context.Context, req *pb.SkipDrainRequest) (*pb.SkipDrainResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), func(_ *state.Fleet, tx *state.Tx, n *state.Node) error {
		// After an unplanned reboot a node drains again, in a later phase.
		a, again := n.GetAttempt(), n.GetReport().GetProblem() == pb.Problem_PROBLEM_DRAIN_FAILING
		if state.LastEvent(a).GetPhase() != phase.Granted && !again || a.GetCost() < pb.Cost_COST_DRAIN {
			return status.Errorf(codes.FailedPrecondition, "node %[1]s is not draining; `lockstep get nodes %[1]s` says what it is doing", n.GetName())
		}
		rec := proto.CloneOf(n.Node)
		rec.Attempt.DrainSkippedBy = actor(ctx)
		tx.PutNode(rec)
		tx.Audit(actor(ctx), "skip the drain of node "+n.GetName())
		return nil
	})
	return &pb.SkipDrainResponse{Node: node}, err
}

// DeleteNode implements pb.AdminServiceServer.
func (s *Service) DeleteNode(ctx context.Context, req *pb.DeleteNodeRequest) (*pb.DeleteNodeResponse, error) {
	_, err := s.editNode(ctx, req.GetName(), func(_ *state.Fleet, tx *state.Tx, n *state.Node) error {
		if slot := n.GetSlot(); slot != nil && !req.GetForce() {
			return status.Errorf(codes.FailedPrecondition, "node %s has held a slot of pool %s for %s and is in phase %s, so it may be out of service; "+
				"wait for it, or pass --force to free the slot for another node", n.GetName(), slot.GetPool(),
				text.Age(tx.Now.Sub(slot.GetTime().AsTime())), phase.Name(state.LastEvent(n.GetAttempt()).GetPhase()))
		}
		tx.DeleteNode(n, actor(ctx))
		tx.Audit(actor(ctx), "delete node "+n.GetName())
		return nil
	})
	return &pb.DeleteNodeResponse{}, err
}

// editNode changes a node that exists, and returns it afterwards if it still does.
func (s *Service) editNode(ctx context.Context, name string, edit func(*state.Fleet, *state.Tx, *state.Node) error) (node *pb.Node, err error) {
	if err := s.state.Sync(ctx); err != nil {
		return nil, err
	}
	err = s.state.Update(ctx, func(f *state.Fleet, tx *state.Tx) error {
		if f.Nodes[name] == nil {
			return noNode(name)
		}
		return edit(f, tx, f.Nodes[name])
	})
	if err != nil {
		return nil, err
	}
	s.state.Peek(func(f *state.Fleet) {
		if found := view.Nodes(f, name, ""); len(found) > 0 {
			node = found[0]
		}
	})
	return node, nil
}
