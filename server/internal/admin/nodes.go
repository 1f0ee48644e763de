package admin

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/budget"
	"github.com/lockstep-fleet/lockstep/server/internal/guard"
	"github.com/lockstep-fleet/lockstep/server/internal/record"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/findings"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// ListNodes implements pb.AdminServiceServer.
func (s *Service) ListNodes(ctx context.Context, req *pb.ListNodesRequest) (*pb.ListNodesResponse, error) {
	tokens := newPageTokens[string](s.store, "nodes", req.GetName(), req.GetPool())
	after, err := tokens.open(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	limit, err := limitOf(req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	if err := s.state.Sync(ctx); err != nil {
		return nil, err
	}
	if req.GetName() != "" {
		return s.describeNode(ctx, req.GetName(), req.GetPool())
	}
	nodes := page[*pb.Node]{limit: limit}
	err = nodes.build(ctx, s.listTurn, func() (err error) {
		s.state.Peek(func(f *fleet.Fleet) {
			if err = checkPoolFilter(ctx, f, req.GetPool()); err != nil {
				return
			}
			for n := range audience(ctx).NodesAfter(f, access.ScopeOf(ctx), "", req.GetPool(), after, time.Now()) {
				if !nodes.add(n) {
					break
				}
			}
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	s.culprits.Nodes(ctx, nodes.items)
	nodes.refit()
	if err := nodes.checkWhole("nodes", "name a pool"); err != nil {
		return nil, err
	}
	resp := &pb.ListNodesResponse{Nodes: nodes.items}
	if nodes.more {
		resp.NextPageToken, err = tokens.seal(nodes.items[len(nodes.items)-1].GetName())
	}
	return resp, err
}

// describeNode lists one node, with the details that a list of many leaves out. The list is empty if the node is in another pool.
func (s *Service) describeNode(ctx context.Context, name, pool string) (_ *pb.ListNodesResponse, err error) {
	var nodes []*pb.Node
	var attempt *record.Attempt
	s.state.Peek(func(f *fleet.Fleet) {
		var n *fleet.Node
		if n, err = findNode(ctx, f, name); err != nil {
			return
		}
		if nodes = audience(ctx).Nodes(f, access.ScopeOf(ctx), name, pool, time.Now()); len(nodes) == 1 {
			nodes[0].Plan = audience(ctx).Plan(f, n)
			nodes[0].Findings = findings.All(n.GetCapabilities())
			attempt = n.GetAttempt()
		}
		err = checkPoolFilter(ctx, f, pool)
	})
	s.culprits.Nodes(ctx, nodes)
	if err == nil && attempt != nil {
		nodes[0].FailureLogs, err = s.failureLogs(ctx, name, attempt)
	}
	return &pb.ListNodesResponse{Nodes: nodes}, err
}

// WatchNodes implements pb.AdminServiceServer.
func (s *Service) WatchNodes(req *pb.WatchNodesRequest, stream pb.AdminService_WatchNodesServer) error {
	var sent map[string]*pb.Node
	who, scope := audience(stream.Context()), access.ScopeOf(stream.Context())
	if err := scope.CheckPool(req.GetPool()); req.GetPool() != "" && err != nil {
		return err
	}
	return s.follow(stream.Context(), func(bool) error {
		var nodes []*pb.Node
		s.state.Peek(func(f *fleet.Fleet) { nodes = who.Nodes(f, scope, req.GetName(), req.GetPool(), time.Now()) })
		s.culprits.Nodes(stream.Context(), nodes)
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
func (s *Service) LabelNode(ctx context.Context, req *pb.LabelNodeRequest) (resp *pb.LabelNodeResponse, err error) {
	resp = &pb.LabelNodeResponse{}
	relabel := func(f *fleet.Fleet) (*record.Node, error) {
		n, err := findNode(ctx, f, req.GetName())
		if err != nil {
			return nil, err
		}
		rec, err := operate.Relabel(n, req)
		if err != nil {
			return nil, err
		}
		if err := checkPlace(ctx, f, n.Node, rec); err != nil {
			return nil, err
		}
		resp.Loss = ""
		if loss := guard.Move(f.Head, n, fleet.Labels(rec)); loss != nil {
			resp.Loss = loss.String()
		}
		return rec, checkLabels(rec.GetLabels())
	}
	if req.GetDryRun() {
		resp.Plan, err = inTurn(ctx, s, budget.Plan, proto.Size(req), func(ctx context.Context) (*pb.PlanResponse, error) {
			return s.reviser.PlanLabels(ctx, relabel, audience(ctx))
		})
		return resp, err
	}
	if !req.GetForce() {
		if why, err := s.reviser.BlockedByLabels(ctx, relabel, audience(ctx)); err != nil {
			return nil, err
		} else if why != "" {
			return nil, status.Errorf(codes.FailedPrecondition, "%s; --force goes ahead", why)
		}
	}
	resp.Node, err = s.editNode(ctx, req.GetName(), func(o operate.Operator, n *fleet.Node) error {
		if _, err := relabel(o.Fleet); err != nil {
			return err
		}
		return o.Label(n, req)
	})
	return resp, err
}

// RetryNode implements pb.AdminServiceServer.
func (s *Service) RetryNode(ctx context.Context, req *pb.RetryNodeRequest) (*pb.RetryNodeResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), operate.Operator.Retry)
	return &pb.RetryNodeResponse{Node: node}, err
}

// SkipDrain implements pb.AdminServiceServer.
func (s *Service) SkipDrain(ctx context.Context, req *pb.SkipDrainRequest) (*pb.SkipDrainResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), operate.Operator.SkipDrain)
	return &pb.SkipDrainResponse{Node: node}, err
}

// HoldNode implements pb.AdminServiceServer.
func (s *Service) HoldNode(ctx context.Context, req *pb.HoldNodeRequest) (*pb.HoldNodeResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), func(o operate.Operator, n *fleet.Node) error { o.Hold(n); return nil })
	return &pb.HoldNodeResponse{Node: node}, err
}

// UnholdNode implements pb.AdminServiceServer.
func (s *Service) UnholdNode(ctx context.Context, req *pb.UnholdNodeRequest) (*pb.UnholdNodeResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), func(o operate.Operator, n *fleet.Node) error { o.Unhold(n); return nil })
	return &pb.UnholdNodeResponse{Node: node}, err
}

// ReleaseNode implements pb.AdminServiceServer.
func (s *Service) ReleaseNode(ctx context.Context, req *pb.ReleaseNodeRequest) (*pb.ReleaseNodeResponse, error) {
	node, err := s.editNode(ctx, req.GetName(), func(o operate.Operator, n *fleet.Node) error { o.Release(n, req.GetForce()); return nil })
	return &pb.ReleaseNodeResponse{Node: node}, err
}

// DeleteNode implements pb.AdminServiceServer.
func (s *Service) DeleteNode(ctx context.Context, req *pb.DeleteNodeRequest) (*pb.DeleteNodeResponse, error) {
	if err := s.state.Sync(ctx); err != nil {
		return nil, err
	}
	return &pb.DeleteNodeResponse{}, s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		name := req.GetName()
		switch n, err := findNodeToChange(ctx, f, tx, name); {
		case err == nil:
			return operator(ctx, f, tx).Delete(n, req.GetForce())
		case status.Code(err) != codes.NotFound || !f.Epoch.Readmitting(tx.Now) || !identity.IsNodeName(name):
			return err
		case !req.GetForce():
			return status.Errorf(codes.NotFound, "there is no node %q; if it joined after the restored backup and must stay out, pass --force", name)
		default:
			tx.RetireName(name)
			tx.Audit(actor(ctx), "keep node "+name+" out")
			return nil
		}
	})
}

// editNode changes a node that exists, and returns it afterwards, unless it has been deleted meanwhile.
func (s *Service) editNode(ctx context.Context, name string, edit func(operate.Operator, *fleet.Node) error) (node *pb.Node, err error) {
	if err := s.state.Sync(ctx); err != nil {
		return nil, err
	}
	err = s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		n, err := findNodeToChange(ctx, f, tx, name)
		if err != nil {
			return err
		}
		return edit(operator(ctx, f, tx), n)
	})
	if err != nil {
		return nil, err
	}
	s.state.Peek(func(f *fleet.Fleet) {
		if found := audience(ctx).Nodes(f, access.ScopeOf(ctx), name, "", time.Now()); len(found) > 0 {
			node = found[0]
		}
	})
	return node, nil
}
