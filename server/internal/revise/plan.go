package revise

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/forecast"
	"github.com/lockstep-fleet/lockstep/store"
)

// Plan says what an apply would do. It writes nothing, and takes no lock.
func (r *Reviser) Plan(ctx context.Context, req *pb.PlanRequest) (*pb.PlanResponse, error) {
	if req.GetApply() == nil {
		return nil, status.Error(codes.InvalidArgument, `there is nothing to plan; give "apply": {"manifests": [{"name": …, "text": …}]}`)
	}
	edit, err := r.applying(req.GetApply())
	if err != nil {
		return nil, err
	}
	d, err := r.prepare(ctx, edit)
	if err != nil {
		return nil, err
	}
	in := forecast.Input{Before: d.base, Change: d.change(), Contents: req.GetContents()}
	if in.After, err = fleet.NewHead(in.Change.GetRevision(), d.catalog()); err != nil {
		return nil, err
	}
	if err := r.state.Read(ctx, func(f *fleet.Fleet) error { in.Fleet = forecast.Snapshot(f); return nil }); err != nil {
		return nil, err
	}
	in.Load = r.loader(ctx, d.blobs)
	return forecast.Make(in)
}

// loader returns a forecast's Load, which reads a draft's blobs or else the store's.
func (r *Reviser) loader(ctx context.Context, blobs map[string][]byte) func(digest string) ([]byte, error) {
	return func(digest string) (data []byte, err error) {
		data, drafted := blobs[digest]
		if !drafted {
			data, err = r.store.Blob(ctx, digest)
		}
		switch {
		case errors.Is(err, store.ErrNotFound):
			return nil, nil
		case err == nil && data == nil: // An empty config is a blob too.
			data = []byte{}
		}
		return data, errors.Join(err, ctx.Err())
	}
}
