package revise

import (
	"cmp"
	"context"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/forecast"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Diff says how two revisions differ.
func (r *Reviser) Diff(ctx context.Context, req *pb.DiffRevisionRequest, audience view.Audience) (*pb.DiffRevisionResponse, error) {
	if req.GetNumber() < 0 || req.GetBase() < 0 {
		return nil, status.Error(codes.InvalidArgument, "revisions are counted from 1; `lockstep rollout history` lists them")
	}
	head, err := r.head(ctx)
	if err != nil {
		return nil, err
	}
	revisions, err := r.state.Revisions(ctx)
	if err != nil {
		return nil, err
	}
	number := cmp.Or(req.GetNumber(), head.Number)
	resp := &pb.DiffRevisionResponse{Base: cmp.Or(req.GetBase(), number-1)}
	var after *record.Catalog
	before := &record.Catalog{}
	if resp.Revision, after, err = r.kept(ctx, revisions, number); err != nil {
		return nil, err
	}
	if resp.Revision, _, err = r.describe(ctx, revisions, resp.GetRevision()); err != nil {
		return nil, err
	}
	if resp.GetBase() > 0 {
		if _, before, err = r.kept(ctx, revisions, resp.GetBase()); status.Code(err) == codes.NotFound && req.GetBase() == 0 {
			return nil, status.Errorf(codes.NotFound, "revision %d is no longer kept, so revision %d cannot be compared with it; its summary is: %s",
				resp.GetBase(), number, resp.GetRevision().GetSummary())
		} else if err != nil {
			return nil, err
		}
	}
	in := forecast.Input{Contents: disclosure(audience, req.GetContents()), Now: time.Now(), Load: r.loader(ctx, nil), Stop: ctx.Err}
	in.Viewer, in.Scope = audience != view.Editors, access.ScopeOf(ctx)
	if in.Before, err = r.newHead(ctx, resp.GetBase(), before, nil); err != nil {
		return nil, err
	}
	if in.After, err = r.newHead(ctx, number, after, nil); err != nil {
		return nil, err
	}
	d := newDraft(in.Before)
	d.audience = readers(in.Contents)
	d.restore(after, number)
	for name := range d.pools {
		d.bearing[name] = true
	}
	err = r.state.Read(ctx, func(f *fleet.Fleet) error {
		d.recallFailures(f)
		head, in.Fleet = f.Head, f.Copy()
		return nil
	})
	if err != nil {
		return nil, err
	}
	in.Change = d.change()
	if resp.Objects, err = within(in.Scope, in.Change.GetObjects(), before, after); err != nil {
		return nil, err
	}
	resp.Rules, resp.Pools, err = forecast.Between(in, resp.GetBase() == head.Number)
	return resp, err
}
