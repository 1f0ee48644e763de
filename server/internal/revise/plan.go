package revise

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/forecast"
	"github.com/lockstep-fleet/lockstep/store"
)

// Plan says what an apply would do. It writes nothing, and takes no lock.
func (r *Reviser) Plan(ctx context.Context, req *pb.PlanRequest, audience view.Audience) (*pb.PlanResponse, error) {
	if req.GetApply() == nil {
		return nil, status.Error(codes.InvalidArgument, `there is nothing to plan; give "apply": {"manifests": [{"name": …, "text": …}]}`)
	}
	edit, err := applying(req.GetApply(), audience)
	if err != nil {
		return nil, err
	}
	return r.plan(ctx, edit, disclosure(audience, req.GetContents()))
}

func (r *Reviser) plan(ctx context.Context, edit func(*draft) error, contents pb.Disclosure) (*pb.PlanResponse, error) {
	d, err := r.prepare(ctx, func(d *draft) error {
		d.audience = readers(contents)
		return edit(d)
	})
	if err != nil {
		return nil, err
	}
	plan, err := r.forecast(ctx, d, contents)
	if err == nil {
		err = d.refuseOverruns(plan)
	}
	if err != nil {
		return nil, err
	}
	return plan, nil
}

// forecast makes the plan of a draft that is prepared.
func (r *Reviser) forecast(ctx context.Context, d *draft, contents pb.Disclosure) (_ *pb.PlanResponse, err error) {
	in := forecast.Input{Before: d.base, Change: d.change(), Now: time.Now()}
	in.Contents, in.Blinded, in.Scope = contents, d.viewer(), d.scope
	if in.After, err = r.newHead(ctx, in.Change.GetRevision(), d.catalog(), d.blobs); err != nil {
		return nil, err
	}
	if err := r.state.Read(ctx, func(f *fleet.Fleet) error { in.Fleet = f.Copy(); return nil }); err != nil {
		return nil, err
	}
	in.Load, in.Stop = r.loader(ctx, d.blobs), ctx.Err
	return forecast.Make(in)
}

// PlanLabels says what other labels would make a node do. Relabel returns its record with those.
func (r *Reviser) PlanLabels(ctx context.Context, relabel func(*fleet.Fleet) (*record.Node, error), audience view.Audience) (*pb.PlanResponse, error) {
	in := forecast.Input{Change: &pb.Change{Changed: true}, Now: time.Now(), Load: r.loader(ctx, nil), Stop: ctx.Err}
	in.Contents, in.Viewer = disclosure(audience, pb.Disclosure_DISCLOSURE_UNSPECIFIED), audience != view.Editors
	in.Scope = access.ScopeOf(ctx)
	err := r.state.Read(ctx, func(f *fleet.Fleet) (err error) {
		in.Before, in.After, in.Fleet = f.Head, f.Head, f.Copy()
		in.Relabelled, err = relabel(f)
		return err
	})
	if err != nil {
		return nil, err
	}
	return forecast.Make(in)
}

// disclosure returns as much of what was asked for as an audience may see.
func disclosure(audience view.Audience, asked pb.Disclosure) pb.Disclosure {
	if audience == view.Editors {
		return asked
	}
	return pb.Disclosure_DISCLOSURE_NONE
}

// readers is who may read a plan. One with no contents is made to be passed on, so it quotes no node either.
func readers(contents pb.Disclosure) view.Audience {
	if contents == pb.Disclosure_DISCLOSURE_NONE {
		return view.Viewers
	}
	return view.Editors
}

// newHead prepares a catalog whose blobs are a draft's, or else the store's.
func (r *Reviser) newHead(ctx context.Context, number int32, catalog *record.Catalog, blobs map[string][]byte) (*fleet.Head, error) {
	return fleet.NewHead(number, catalog, func(digest string, into proto.Message) error {
		if data, drafted := blobs[digest]; drafted {
			return proto.Unmarshal(data, into)
		}
		return r.state.Load(ctx, digest, into)
	})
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
