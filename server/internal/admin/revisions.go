package admin

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/budget"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// ListRevisions implements pb.AdminServiceServer.
func (s *Service) ListRevisions(ctx context.Context, _ *pb.ListRevisionsRequest) (resp *pb.ListRevisionsResponse, err error) {
	resp = &pb.ListRevisionsResponse{}
	if access.ScopeOf(ctx).Confined() { // That compares each revision with the one before.
		resp.Revisions, err = inTurn(ctx, s, budget.Plan, 0, s.reviser.History)
	} else {
		resp.Revisions, err = s.reviser.History(ctx)
	}
	return resp, err
}

// ListRendered implements pb.AdminServiceServer.
func (s *Service) ListRendered(ctx context.Context, req *pb.ListRenderedRequest) (*pb.ListRenderedResponse, error) {
	return inTurn(ctx, s, budget.Plan, proto.Size(req), func(ctx context.Context) (*pb.ListRenderedResponse, error) {
		return s.listRendered(ctx, req)
	})
}

func (s *Service) listRendered(ctx context.Context, req *pb.ListRenderedRequest) (*pb.ListRenderedResponse, error) {
	revisions, err := s.state.Revisions(ctx)
	if err != nil {
		return nil, err
	}
	resp, name, seen := &pb.ListRenderedResponse{}, req.GetName(), map[string]bool{}
	configs := map[string][]string{} // By the provenance, which pools that select the same configs share.
	var size listSize
	for i, revision := range slices.Backward(revisions) {
		catalog := &record.Catalog{}
		if err := s.state.Load(ctx, revision.GetCatalog().GetDigest(), catalog); err != nil {
			return nil, err
		}
		for _, pool := range slices.Backward(catalog.GetPools()) {
			target := pool.GetTarget().GetName()
			wanted := name == "" || name == target || name == pool.GetSpec().GetName() && i == len(revisions)-1
			if !wanted || target == "" || seen[target] || !access.ScopeOf(ctx).Has(pool.GetSpec().GetName()) {
				continue
			}
			seen[target] = true
			digest := pool.GetProvenance().GetDigest()
			provenance := &record.Provenance{Configs: configs[digest]}
			if provenance.GetConfigs() == nil {
				if err := s.state.Load(ctx, digest, provenance); err != nil {
					return nil, err
				}
				configs[digest] = provenance.GetConfigs()
			}
			if err := size.add("a pool or a rendered config", provenance.GetConfigs()...); err != nil {
				return nil, err
			}
			out := &pb.RenderedConfig{Name: target, Pool: pool.GetSpec().GetName(), Revision: revision.GetInfo().GetNumber(), Configs: provenance.GetConfigs()}
			if resp.Rendered = append(resp.Rendered, out); name != "" {
				out.Origins, out.Spec = provenance.GetOrigins(), &pb.MachineSpec{}
				if err := s.state.Load(ctx, pool.GetTarget().GetSpec().GetDigest(), out.GetSpec()); err != nil {
					return nil, err
				}
				if audience(ctx) != view.Editors {
					mask(out.GetSpec(), out.GetOrigins())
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
