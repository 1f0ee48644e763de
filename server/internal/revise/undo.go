package revise

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// Undo makes a new revision with the contents of an older one: that numbered req.To, or with 0 the one before the head.
// Without req.Force, it must delete no pool that has nodes.
func (r *Reviser) Undo(ctx context.Context, actor string, req *pb.UndoRequest) (*pb.Change, error) {
	return r.revise(ctx, actor, r.undoing(ctx, &pb.UndoConfigsRequest{To: req.GetTo(), Force: req.GetForce(), IfRevision: req.GetIfRevision()}))
}

// UndoConfigs makes a new revision in which some configs are as they were in revision req.To, or with 0 before their last change.
func (r *Reviser) UndoConfigs(ctx context.Context, actor string, req *pb.UndoConfigsRequest) (*pb.Change, error) {
	if len(req.GetConfigs()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "name the configs to take back; Undo takes back a whole revision")
	}
	return r.revise(ctx, actor, r.undoing(ctx, req))
}

// PlanUndo says what an undo would do. It writes nothing, and takes no lock.
func (r *Reviser) PlanUndo(ctx context.Context, req *pb.PlanUndoRequest, audience view.Audience) (*pb.PlanResponse, error) {
	return r.plan(ctx, r.undoing(ctx, req.GetUndo()), disclosure(audience, req.GetContents()))
}

// undoing returns what an undo does to a draft. Without configs it is that of a whole revision.
func (r *Reviser) undoing(ctx context.Context, req *pb.UndoConfigsRequest) func(*draft) error {
	return func(d *draft) error {
		if err := d.expect(req.GetIfRevision()); err != nil {
			return err
		}
		revisions, err := r.state.Revisions(ctx)
		if err != nil {
			return err
		}
		if d.force = req.GetForce(); len(req.GetConfigs()) > 0 {
			return r.takeBack(ctx, d, revisions, req)
		}
		number := req.GetTo()
		if number == 0 {
			if number = d.base.Number - 1; number == 0 {
				return status.Error(codes.FailedPrecondition, "there is nothing to undo: this is the first revision")
			}
		}
		_, old, err := r.kept(ctx, revisions, number)
		if err == nil {
			d.restore(old, number)
		}
		return err
	}
}

// takeBack replaces the named configs with earlier versions. Unlike a whole undo, it leaves their pools to be rendered anew.
func (r *Reviser) takeBack(ctx context.Context, d *draft, revisions []*record.Revision, req *pb.UndoConfigsRequest) error {
	readable, err := Readable(d.base.Catalog, d.scope)
	if err != nil {
		return err
	}
	present, open := byName(readable), slices.Compact(slices.Sorted(slices.Values(req.GetConfigs())))
	for _, name := range open {
		if d.configs[name] != nil && present[name] == nil {
			return d.scope.Refuse("no pool of yours selects config %s", name)
		}
	}
	from, until := d.base.Number-1, revisions[0].GetInfo().GetNumber()
	if d.preface = "undo: "; req.GetTo() != 0 {
		from, until, d.preface = req.GetTo(), req.GetTo(), fmt.Sprintf("as in revision %d: ", req.GetTo())
	}
	for number := from; number >= until && len(open) > 0; number-- {
		_, catalog, err := r.kept(ctx, revisions, number)
		if err == nil {
			readable, err = Readable(catalog, d.scope)
		}
		if err != nil {
			return err
		}
		old, own := byName(catalog.GetConfigs()), byName(readable)
		var found, rest []string
		for _, name := range open {
			switch {
			case present[name] == nil && own[name] == nil, req.GetTo() == 0 && sameBody(old[name], present[name]):
				rest = append(rest, name)
			case old[name] != nil && own[name] == nil:
				return d.scope.Refuse("no pool of yours selected config %s in revision %d", name, number)
			default:
				found = append(found, name)
				d.revert(name, old[name])
			}
		}
		if err := d.guardReverted(found, catalog, number); err != nil {
			return err
		}
		open = rest
	}
	switch {
	case len(open) == 0:
		return nil
	case present[open[0]] != nil:
		return status.Errorf(codes.NotFound, "config %s last changed in revision %d, and what it was before is no longer kept; "+
			"apply its earlier file", open[0], present[open[0]].GetRevision())
	case req.GetTo() != 0:
		return status.Errorf(codes.NotFound, "there is no config %.300q, now or in revision %d; `lockstep get configs` lists them", open[0], from)
	}
	return status.Errorf(codes.NotFound, "there is no config %.300q, now or in a revision that is kept; `lockstep get configs` lists them", open[0])
}

func byName(configs []*record.Config) map[string]*record.Config {
	named := make(map[string]*record.Config, len(configs))
	for _, config := range configs {
		named[config.GetName()] = config
	}
	return named
}

// revert gives a config an older version, or with nil deletes it. It stays with its owner, as after a fix by hand, and one that
// comes back has the owner that it had.
func (d *draft) revert(name string, old *record.Config) {
	now := d.configs[name]
	if sameBody(now, old) {
		return
	}
	owner := now.GetOwner()
	if now == nil {
		owner = old.GetOwner()
	}
	if owner != "" {
		d.warn(fmt.Sprintf("the next apply of the owner %q may undo this for config %s; make the change in that owner's files too", owner, name))
	}
	if old == nil {
		delete(d.configs, name)
		return
	}
	d.configs[name] = proto.CloneOf(old)
	d.configs[name].Revision, d.configs[name].Owner = d.base.Number+1, owner
}

// guardReverted refuses to take a config from a pool that has it now, and had it in the revision that it goes back to. No one asks
// for that: it comes of a selector that has changed since.
func (d *draft) guardReverted(names []string, old *record.Catalog, number int32) error {
	staying := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return d.configs[name] == nil || d.baseConfigs[name] == nil })
	if len(staying) == 0 || d.force {
		return nil
	}
	then, now, after := fleet.SelectionsOf(old), fleet.SelectionsOf(d.base.Catalog), fleet.SelectionsOf(d.catalog())
	for _, was := range then.Pools {
		pool := d.pools[was.GetName()].GetSpec()
		if pool == nil || !d.scope.Has(pool.GetName()) {
			continue
		}
		// No pool is ever stored whose selector fails.
		had, _ := then.Of(was)
		has, _ := now.Of(pool)
		gets, _ := after.Of(pool)
		hadByName, hasByName, getsByName := byName(had.Configs), byName(has.Configs), byName(gets.Configs)
		for _, name := range staying {
			if hadByName[name] != nil && hasByName[name] != nil && getsByName[name] == nil {
				return status.Errorf(codes.FailedPrecondition, "pool %s would lose config %s, since it no longer selects the labels that "+
					"the config had in revision %d; apply the earlier file with its present labels, or pass --force", pool.GetName(), name, number)
			}
		}
	}
	return nil
}
