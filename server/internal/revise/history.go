package revise

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// History returns the revisions that are kept, oldest first. A confined caller gets those that changed something of their pools.
func (r *Reviser) History(ctx context.Context) (history []*pb.Revision, err error) {
	revisions, err := r.state.Revisions(ctx)
	if err != nil {
		return nil, err
	}
	for _, revision := range revisions {
		info, theirs, err := r.describe(ctx, revisions, revision.GetInfo())
		if err != nil {
			return nil, err
		}
		if theirs {
			history = append(history, info)
		}
	}
	return history, nil
}

// describe returns what the caller may know of a revision, and whether it changed anything of theirs.
func (r *Reviser) describe(ctx context.Context, revisions []*record.Revision, info *pb.Revision) (_ *pb.Revision, theirs bool, err error) {
	scope := access.ScopeOf(ctx)
	if !scope.Confined() {
		return info, true, nil
	}
	objects, err := r.changedBy(ctx, revisions, info.GetNumber())
	if len(objects) == 0 || err != nil {
		return &pb.Revision{Number: info.GetNumber(), Time: info.GetTime()}, false, err
	}
	info = proto.CloneOf(info)
	info.Summary = summarize("", objects)
	return info, true, nil
}

// changedBy returns the objects of a confined caller that a revision changed.
func (r *Reviser) changedBy(ctx context.Context, revisions []*record.Revision, number int32) (objects []*pb.ObjectChange, err error) {
	scope := access.ScopeOf(ctx)
	_, after, err := r.kept(ctx, revisions, number)
	if err != nil {
		return nil, err
	}
	_, before, err := r.kept(ctx, revisions, number-1)
	switch {
	case number == 1:
		before = &record.Catalog{}
	case status.Code(err) == codes.NotFound: // Only its configs tell what it changed.
		configs, err := Readable(after, scope)
		for _, config := range configs {
			if config.GetRevision() == number {
				objects = append(objects, &pb.ObjectChange{Kind: "config", Name: config.GetName(), Result: "changed"})
			}
		}
		return objects, err
	case err != nil:
		return nil, err
	}
	from, err := outline(before)
	if err != nil {
		return nil, err
	}
	d := newDraft(from)
	d.restore(after, number)
	return within(scope, d.change().GetObjects(), before, after)
}

// within returns those of the changes between two catalogs that bear on a scope's pools.
func within(scope access.Scope, objects []*pb.ObjectChange, before, after *record.Catalog) ([]*pb.ObjectChange, error) {
	if !scope.Confined() {
		return objects, nil
	}
	was, err := reachOf(before, scope)
	if err != nil {
		return nil, err
	}
	is, err := reachOf(after, scope)
	return slices.DeleteFunc(objects, func(o *pb.ObjectChange) bool {
		switch o.GetKind() {
		case "config":
			return !was.own[o.GetName()] && !is.own[o.GetName()]
		case "policy":
			return false
		}
		return !scope.Has(o.GetName())
	}), err
}
