package admin

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
)

// maxApply is the renderer's limit on an input, with room for the files' names.
const maxApply = 260 << 20

// Apply implements pb.AdminServiceServer.
func (s *Service) Apply(ctx context.Context, req *pb.ApplyRequest) (*pb.ApplyResponse, error) {
	change, err := s.reviser.Apply(ctx, actor(ctx), req)
	return &pb.ApplyResponse{Change: change}, err
}

// ApplyStream implements pb.AdminServiceServer.
func (s *Service) ApplyStream(stream pb.AdminService_ApplyStreamServer) error {
	req := &pb.ApplyRequest{}
	if err := assemble(stream.Recv, req); err != nil {
		return err
	}
	change, err := s.reviser.Apply(stream.Context(), actor(stream.Context()), req)
	if refusal, ok := errors.AsType[*revise.Refusal](err); ok {
		return stream.SendAndClose(&pb.ApplyStreamResponse{Refusal: refusal.Diagnostics})
	} else if err != nil {
		return err
	}
	return stream.SendAndClose(&pb.ApplyStreamResponse{Change: change})
}

// assemble reads a request that comes in pieces.
func assemble[Piece interface{ GetData() []byte }](receive func() (Piece, error), req proto.Message) error {
	var data []byte
	for {
		piece, err := receive()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if data = append(data, piece.GetData()...); len(data) > maxApply {
			return status.Error(codes.ResourceExhausted, "an apply is at most 256 MiB; apply the files in several parts")
		}
	}
	if err := proto.Unmarshal(data, req); err != nil {
		return status.Errorf(codes.InvalidArgument, "the pieces do not add up to one %s: %v", proto.MessageName(req).Name(), err)
	}
	return nil
}

// DeleteConfig implements pb.AdminServiceServer.
func (s *Service) DeleteConfig(ctx context.Context, req *pb.DeleteConfigRequest) (*pb.DeleteConfigResponse, error) {
	change, err := s.reviser.DeleteConfig(ctx, actor(ctx), req.GetName())
	return &pb.DeleteConfigResponse{Change: change}, err
}

// DeletePool implements pb.AdminServiceServer.
func (s *Service) DeletePool(ctx context.Context, req *pb.DeletePoolRequest) (*pb.DeletePoolResponse, error) {
	change, err := s.reviser.DeletePool(ctx, actor(ctx), req.GetName(), req.GetForce())
	return &pb.DeletePoolResponse{Change: change}, err
}

// Undo implements pb.AdminServiceServer.
func (s *Service) Undo(ctx context.Context, req *pb.UndoRequest) (*pb.UndoResponse, error) {
	change, err := s.reviser.Undo(ctx, actor(ctx), req)
	return &pb.UndoResponse{Change: change}, err
}

// ListRevisions implements pb.AdminServiceServer.
func (s *Service) ListRevisions(ctx context.Context, _ *pb.ListRevisionsRequest) (*pb.ListRevisionsResponse, error) {
	revisions, err := s.state.Revisions(ctx)
	resp := &pb.ListRevisionsResponse{}
	for _, revision := range revisions {
		resp.Revisions = append(resp.Revisions, revision.GetInfo())
	}
	return resp, err
}

// ListRendered implements pb.AdminServiceServer.
func (s *Service) ListRendered(ctx context.Context, req *pb.ListRenderedRequest) (*pb.ListRenderedResponse, error) {
	revisions, err := s.state.Revisions(ctx)
	if err != nil {
		return nil, err
	}
	resp, name, seen := &pb.ListRenderedResponse{}, req.GetName(), map[string]bool{}
	for i, revision := range slices.Backward(revisions) {
		catalog := &record.Catalog{}
		if err := s.state.Load(ctx, revision.GetCatalog().GetDigest(), catalog); err != nil {
			return nil, err
		}
		for _, pool := range slices.Backward(catalog.GetPools()) {
			target := pool.GetTarget().GetName()
			wanted := name == "" || name == target || name == pool.GetSpec().GetName() && i == len(revisions)-1
			if !wanted || target == "" || seen[target] {
				continue
			}
			seen[target] = true
			provenance := &record.Provenance{}
			if err := s.state.Load(ctx, pool.GetProvenance().GetDigest(), provenance); err != nil {
				return nil, err
			}
			out := &pb.RenderedConfig{Name: target, Pool: pool.GetSpec().GetName(), Revision: revision.GetInfo().GetNumber(), Configs: provenance.GetConfigs()}
			if resp.Rendered = append(resp.Rendered, out); name != "" {
				out.Origins, out.Spec = provenance.GetOrigins(), &pb.MachineSpec{}
				if err := s.state.Load(ctx, pool.GetTarget().GetSpec().GetDigest(), out.GetSpec()); err != nil {
					return nil, err
				}
				if !seesSecrets(ctx) {
					redact(out.GetSpec(), out.GetOrigins())
				}
				return resp, nil
			}
		}
	}
	if name != "" {
		return nil, status.Errorf(codes.NotFound, "there is no rendered config %q; `lockstep get rendered` lists them", name)
	}
	slices.Reverse(resp.Rendered)
	return resp, nil
}
