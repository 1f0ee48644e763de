package admin

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// ListPools implements pb.AdminServiceServer.
func (s *Service) ListPools(ctx context.Context, req *pb.ListPoolsRequest) (resp *pb.ListPoolsResponse, err error) {
	err = s.state.Read(ctx, func(f *fleet.Fleet) error {
		scope := access.ScopeOf(ctx)
		resp = &pb.ListPoolsResponse{Pools: audience(ctx).Pools(f, scope, req.GetName(), time.Now()), Revision: f.Head.Number}
		if scope.Has("") {
			resp.UnplacedCount = int32(len(f.Members("")))
		}
		if full := s.store.Full(); full != nil {
			resp.ReadOnly = full.Error()
		}
		return checkPoolFilter(ctx, f, req.GetName())
	})
	s.culprits.Pools(ctx, resp.GetPools())
	return resp, err
}

// WatchPools implements pb.AdminServiceServer.
func (s *Service) WatchPools(req *pb.WatchPoolsRequest, stream pb.AdminService_WatchPoolsServer) error {
	var sent, sentTimeless *pb.WatchPoolsResponse
	ctx := stream.Context()
	who, scope := audience(ctx), access.ScopeOf(ctx)
	return s.follow(ctx, func(refresh bool) (err error) {
		// Seen from the start of time, every duration is 0, so the passing of time alone makes no difference.
		var now, timeless *pb.WatchPoolsResponse
		s.state.Peek(func(f *fleet.Fleet) {
			err = checkPoolFilter(ctx, f, req.GetName())
			timeless = &pb.WatchPoolsResponse{Pools: who.Pools(f, scope, req.GetName(), time.Time{}), Revision: f.Head.Number}
			if now = sent; refresh || !proto.Equal(timeless, sentTimeless) {
				now = &pb.WatchPoolsResponse{Pools: who.Pools(f, scope, req.GetName(), time.Now()), Revision: f.Head.Number}
			}
		})
		if now != sent {
			s.culprits.Pools(ctx, now.GetPools())
		}
		if err != nil || proto.Equal(now, sent) {
			return err
		}
		sent, sentTimeless = now, timeless
		return stream.Send(now)
	})
}

// PausePool implements pb.AdminServiceServer.
func (s *Service) PausePool(ctx context.Context, req *pb.PausePoolRequest) (*pb.PausePoolResponse, error) {
	pool, err := s.editPool(ctx, req.GetName(), func(o operate.Operator) error { o.Pause(req.GetName()); return nil })
	return &pb.PausePoolResponse{Pool: pool}, err
}

// ResumePool implements pb.AdminServiceServer.
func (s *Service) ResumePool(ctx context.Context, req *pb.ResumePoolRequest) (*pb.ResumePoolResponse, error) {
	if req.GetGoBack() {
		if err := s.goBack(ctx, req.GetName()); err != nil {
			return nil, err
		}
	}
	pool, err := s.editPool(ctx, req.GetName(), func(o operate.Operator) error { o.Resume(req.GetName()); return nil })
	return &pb.ResumePoolResponse{Pool: pool}, err
}

// goBack releases a pool's nodes that are ahead of a restored backup, in as many transactions as that takes.
func (s *Service) goBack(ctx context.Context, pool string) error {
	for round := 0; ; round++ {
		found := false
		_, err := s.editPool(ctx, pool, func(o operate.Operator) error {
			found = o.GoBack(pool)
			return nil
		})
		if err == nil && !found && round == 0 {
			return status.Errorf(codes.FailedPrecondition,
				"no node of pool %s is ahead of a restored backup, held nodes aside, so leave out --go-back", pool)
		}
		if err != nil || !found {
			return err
		}
	}
}

// ApprovePool implements pb.AdminServiceServer.
func (s *Service) ApprovePool(ctx context.Context, req *pb.ApprovePoolRequest) (*pb.ApprovePoolResponse, error) {
	var step int32
	pool, err := s.editPool(ctx, req.GetName(), func(o operate.Operator) (err error) { step, err = o.Approve(req); return err })
	return &pb.ApprovePoolResponse{Pool: pool, Step: step}, err
}

// RebootPool implements pb.AdminServiceServer.
func (s *Service) RebootPool(ctx context.Context, req *pb.RebootPoolRequest) (*pb.RebootPoolResponse, error) {
	pool, err := s.editPool(ctx, req.GetName(), func(o operate.Operator) error { return o.Reboot(req) })
	return &pb.RebootPoolResponse{Pool: pool}, err
}

// editPool changes a pool that exists, and returns it afterwards.
func (s *Service) editPool(ctx context.Context, name string, edit func(operate.Operator) error) (*pb.Pool, error) {
	err := s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		if err := checkPool(ctx, f, name); err != nil {
			return err
		}
		return edit(operator(ctx, f, tx))
	})
	if err != nil {
		return nil, err
	}
	return s.pool(ctx, name), nil
}

// RetryPool implements pb.AdminServiceServer.
func (s *Service) RetryPool(ctx context.Context, req *pb.RetryPoolRequest) (*pb.RetryPoolResponse, error) {
	name := req.GetName()
	failed, count := map[fleet.Latch][]string{}, 0
	// Only the failures that stand now are forgotten, not those that the retry itself brings.
	err := s.state.Read(ctx, func(f *fleet.Fleet) error {
		for _, latch := range f.Latches(name) {
			failed[latch] = slices.Sorted(maps.Keys(f.Failures[latch]))
		}
		count = len(f.PoolFailures(name))
		return checkPool(ctx, f, name)
	})
	if err != nil {
		return nil, err
	}
	for latch, nodes := range failed {
		for some := range slices.Chunk(nodes, store.MaxOps-4) {
			if _, err := s.editPool(ctx, name, func(o operate.Operator) error { o.Forget(latch, some); return nil }); err != nil {
				return nil, err
			}
		}
	}
	return &pb.RetryPoolResponse{Pool: s.pool(ctx, name), ForgottenCount: int32(count)}, nil
}

func (s *Service) pool(ctx context.Context, name string) (pool *pb.Pool) {
	s.state.Peek(func(f *fleet.Fleet) { pool = audience(ctx).Pool(f, name, time.Now()) })
	return pool
}
