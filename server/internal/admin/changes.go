package admin

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/budget"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
)

// Every call in this file renders configs or compares them, and so waits for its turn in the budget.

// inTurn does the work of a request that takes so many bytes while it waits.
func inTurn[Result any](ctx context.Context, s *Service, kind budget.Kind, size int,
	work func(context.Context) (Result, error),
) (result Result, err error) {
	ticket := s.budget.Enter(kind)
	defer ticket.Leave()
	if err := ticket.Hold(size); err != nil {
		return result, err
	}
	err = ticket.Work(ctx, func(ctx context.Context) (err error) {
		result, err = work(ctx)
		return err
	})
	return result, err
}

// streamed is inTurn for a request that comes in pieces, which it decodes into req. It returns a refusal's diagnostics.
func streamed[Piece interface{ GetData() []byte }](ctx context.Context, s *Service, kind budget.Kind,
	receive func() (Piece, error), req proto.Message, work func(context.Context) error,
) ([]*pb.Diagnostic, error) {
	ticket := s.budget.Enter(kind)
	defer ticket.Leave()
	for {
		piece, err := receive()
		if errors.Is(err, io.EOF) {
			break
		} else if err == nil {
			err = ticket.Keep(piece.GetData())
		}
		if err != nil {
			return nil, err
		}
	}
	if err := ticket.Decode(ctx, req); err != nil {
		return nil, err
	}
	err := ticket.Work(ctx, work)
	if refusal, ok := errors.AsType[*revise.Refusal](err); ok {
		return refusal.Diagnostics, nil
	}
	return nil, err
}

// Apply implements pb.AdminServiceServer.
func (s *Service) Apply(ctx context.Context, req *pb.ApplyRequest) (*pb.ApplyResponse, error) {
	change, err := inTurn(ctx, s, budget.KindOf(req), budget.Size(req), func(ctx context.Context) (*pb.Change, error) {
		return s.reviser.Apply(ctx, actor(ctx), req)
	})
	return &pb.ApplyResponse{Change: change}, err
}

// ApplyStream implements pb.AdminServiceServer.
func (s *Service) ApplyStream(stream pb.AdminService_ApplyStreamServer) (err error) {
	req, resp := &pb.ApplyRequest{}, &pb.ApplyStreamResponse{}
	resp.Refusal, err = streamed(stream.Context(), s, budget.Change, stream.Recv, req, func(ctx context.Context) (err error) {
		resp.Change, err = s.reviser.Apply(ctx, actor(ctx), req)
		return err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(resp)
}

// Plan implements pb.AdminServiceServer.
func (s *Service) Plan(ctx context.Context, req *pb.PlanRequest) (*pb.PlanResponse, error) {
	return inTurn(ctx, s, budget.Plan, budget.Size(req.GetApply()), func(ctx context.Context) (*pb.PlanResponse, error) {
		return s.reviser.Plan(ctx, req, audience(ctx))
	})
}

// PlanStream implements pb.AdminServiceServer.
func (s *Service) PlanStream(stream pb.AdminService_PlanStreamServer) (err error) {
	req, resp := &pb.PlanRequest{}, &pb.PlanStreamResponse{}
	resp.Refusal, err = streamed(stream.Context(), s, budget.Plan, stream.Recv, req, func(ctx context.Context) (err error) {
		resp.Plan, err = s.reviser.Plan(ctx, req, audience(ctx))
		return err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(resp)
}

// DiffRevision implements pb.AdminServiceServer.
func (s *Service) DiffRevision(ctx context.Context, req *pb.DiffRevisionRequest) (*pb.DiffRevisionResponse, error) {
	return inTurn(ctx, s, budget.Plan, proto.Size(req), func(ctx context.Context) (*pb.DiffRevisionResponse, error) {
		return s.reviser.Diff(ctx, req, audience(ctx))
	})
}

// DeleteConfig implements pb.AdminServiceServer.
func (s *Service) DeleteConfig(ctx context.Context, req *pb.DeleteConfigRequest) (*pb.DeleteConfigResponse, error) {
	change, err := inTurn(ctx, s, budget.Change, proto.Size(req), func(ctx context.Context) (*pb.Change, error) {
		return s.reviser.DeleteConfig(ctx, actor(ctx), req.GetName())
	})
	return &pb.DeleteConfigResponse{Change: change}, err
}

// DeletePool implements pb.AdminServiceServer.
func (s *Service) DeletePool(ctx context.Context, req *pb.DeletePoolRequest) (*pb.DeletePoolResponse, error) {
	change, err := inTurn(ctx, s, budget.Change, proto.Size(req), func(ctx context.Context) (*pb.Change, error) {
		return s.reviser.DeletePool(ctx, actor(ctx), req.GetName(), req.GetForce())
	})
	return &pb.DeletePoolResponse{Change: change}, err
}

// Undo implements pb.AdminServiceServer.
func (s *Service) Undo(ctx context.Context, req *pb.UndoRequest) (*pb.UndoResponse, error) {
	change, err := inTurn(ctx, s, budget.Change, proto.Size(req), func(ctx context.Context) (*pb.Change, error) {
		return s.reviser.Undo(ctx, actor(ctx), req)
	})
	return &pb.UndoResponse{Change: change}, err
}

// UndoConfigs implements pb.AdminServiceServer.
func (s *Service) UndoConfigs(ctx context.Context, req *pb.UndoConfigsRequest) (*pb.UndoConfigsResponse, error) {
	change, err := inTurn(ctx, s, budget.Change, proto.Size(req), func(ctx context.Context) (*pb.Change, error) {
		return s.reviser.UndoConfigs(ctx, actor(ctx), req)
	})
	return &pb.UndoConfigsResponse{Change: change}, err
}

// PlanUndo implements pb.AdminServiceServer.
func (s *Service) PlanUndo(ctx context.Context, req *pb.PlanUndoRequest) (*pb.PlanUndoResponse, error) {
	plan, err := inTurn(ctx, s, budget.Plan, proto.Size(req), func(ctx context.Context) (*pb.PlanResponse, error) {
		return s.reviser.PlanUndo(ctx, req, audience(ctx))
	})
	return &pb.PlanUndoResponse{Plan: plan}, err
}
