package admin

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	defaultSurveyTime = 2 * time.Minute
	maxSurveyTime     = time.Hour
	// endSurveyTime bounds the deletion of a survey. What is left after that, the leader collects.
	endSurveyTime = 5 * time.Second
)

// editPools is one transaction for a patch, whose pools exist.
func (s *Service) editPools(ctx context.Context, req *pb.PatchPoolsRequest, edit func(operate.Operator) error) error {
	if err := operate.CheckPatch(req); err != nil {
		return err
	}
	if err := s.state.Sync(ctx); err != nil {
		return err
	}
	return s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		for _, pool := range req.GetPools() {
			if err := checkPool(ctx, f, pool); err != nil {
				return err
			}
		}
		return edit(operator(ctx, f, tx))
	})
}

// PatchPools implements pb.AdminServiceServer.
func (s *Service) PatchPools(ctx context.Context, req *pb.PatchPoolsRequest) (*pb.PatchPoolsResponse, error) {
	var resp *pb.PatchPoolsResponse
	err := s.editPools(ctx, req, func(o operate.Operator) (err error) {
		if resp, err = o.Patch(req); err == nil {
			resp.Updaters = view.Updaters(o.Fleet, operate.PoolsOf(req))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, pool := range operate.PoolsOf(req) {
		resp.Pools = append(resp.Pools, s.pool(ctx, pool))
	}
	return resp, nil
}

// SurveyPools implements pb.AdminServiceServer. The question and the answers go through the store, since the nodes' sessions
// may be with other servers.
func (s *Service) SurveyPools(ctx context.Context, req *pb.SurveyPoolsRequest) (resp *pb.SurveyPoolsResponse, err error) {
	wait := defaultSurveyTime
	if req.GetTimeout() != nil {
		wait = req.GetTimeout().AsDuration()
	}
	if wait <= 0 || wait > maxSurveyTime {
		return nil, status.Error(codes.InvalidArgument, "the timeout of a dry run is above 0, and an hour at most")
	}
	if req.GetPatch().GetCancel() {
		return nil, status.Error(codes.InvalidArgument, "a cancel changes no package, so there is nothing to ask the nodes")
	}
	lease, err := s.state.Lease()
	if err != nil {
		return nil, err
	}
	var id string
	defer func() { s.endSurvey(ctx, id) }()
	err = s.editPools(ctx, req.GetPatch(), func(o operate.Operator) (err error) {
		id, err = o.Survey(req.GetPatch(), &record.Survey{Lease: lease.ID(), EndTime: timestamppb.New(o.Tx.Now.Add(wait))})
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := s.awaitAnswers(ctx, lease, id, wait); err != nil {
		return nil, err
	}
	s.state.Peek(func(f *fleet.Fleet) {
		resp = audience(ctx).Survey(f, id)
		resp.UnknownPackages = f.NotInstalled(req.GetPatch().GetPools(), req.GetPatch().GetPackages())
	})
	return resp, nil
}

// awaitAnswers returns once no connected node owes an answer, or the time is up.
func (s *Service) awaitAnswers(ctx context.Context, lease *store.Lease, id string, wait time.Duration) error {
	timeUp := time.After(wait)
	for {
		changed, awaited := s.state.Changed(), false
		s.state.Peek(func(f *fleet.Fleet) { awaited = view.AwaitsAnswers(f, id) })
		if !awaited {
			return nil
		}
		select {
		case <-changed:
			time.Sleep(watchPace)
		case <-timeUp:
			return nil
		case <-lease.Done():
			return store.ErrLeaseLost
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// endSurvey also works after the caller has gone.
func (s *Service) endSurvey(ctx context.Context, id string) {
	if id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endSurveyTime)
	defer cancel()
	_ = s.state.EndSurvey(ctx, id) // The answers are no less true if this fails.
}

// ListPackages implements pb.AdminServiceServer.
func (s *Service) ListPackages(ctx context.Context, req *pb.ListPackagesRequest) (resp *pb.ListPackagesResponse, err error) {
	if err := pkgname.Check(req.GetName()); err != nil && req.GetName() != "" {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	err = s.state.Read(ctx, func(f *fleet.Fleet) error {
		resp = view.Packages(f, access.ScopeOf(ctx), req.GetName(), req.GetPool())
		return checkPoolFilter(ctx, f, req.GetPool())
	})
	return resp, err
}
