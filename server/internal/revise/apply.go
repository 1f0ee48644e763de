package revise

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

const (
	maxOwner   = 253
	maxOrigin  = 32
	maxMessage = 1024
)

// Apply adds and replaces configs and pools, and with req.Prune deletes the rest of req.Owner's.
func (r *Reviser) Apply(ctx context.Context, actor string, req *pb.ApplyRequest) (*pb.Change, error) {
	edit, err := applying(req, view.Editors)
	if err != nil {
		return nil, err
	}
	if !req.GetDryRun() {
		return r.revise(ctx, actor, edit)
	}
	d, err := r.prepare(ctx, edit)
	if err == nil {
		err = r.checkCost(ctx, d)
	}
	if err != nil {
		return nil, err
	}
	return d.change(), nil
}

// applying reads a request's files, and returns what they do to a draft. A viewer must not learn whether they have the
// secrets that are stored.
func applying(req *pb.ApplyRequest, audience view.Audience) (func(*draft) error, error) {
	files, err := admit(req)
	if err != nil {
		return nil, err
	}
	// Read refuses an input with no objects, so a generator that fails and prints nothing prunes nothing.
	objects, diagnostics := renderer.Read(files, renderer.Options{Pool: req.GetPool(), ForApply: true, Pin: replayPins(req.GetPins())})
	if diagnostics.HasErrors() {
		return nil, &Refusal{diagnostics}
	}
	origins := map[string][]byte{}
	for _, m := range req.GetManifests() {
		origins[m.GetName()] = m.GetOrigin()[:min(len(m.GetOrigin()), maxOrigin)]
	}
	var blinded map[string]bool
	if audience != view.Editors {
		blinded = objects.Blind()
	}
	return func(d *draft) error {
		if err := d.expect(req.GetIfRevision()); err != nil {
			return err
		}
		d.diagnostics, d.grows, d.strict = slices.Clone(diagnostics), true, req.GetStrict()
		d.guarded, d.force, d.maxCost = true, req.GetForce(), req.GetMaxCost()
		d.emptyFiles, d.skippedFiles = objects.Empty, slices.Concat(objects.Skipped, req.GetSkippedFiles())
		d.blinded, d.origins, d.message = blinded, origins, strings.TrimSpace(req.GetMessage())
		if err := d.put(objects); err != nil {
			return err
		}
		if d.own(req.GetOwner()); req.GetPrune() {
			if err := d.prune(req.GetOwner()); err != nil {
				return err
			}
		}
		var pools []*pb.PoolSpec
		for _, pool := range d.pools {
			pools = append(pools, pool.GetSpec())
		}
		d.diagnostics = append(d.diagnostics, objects.CheckOrder(pools)...)
		d.diagnostics = append(d.diagnostics, objects.CheckRules(d.disruption)...)
		for _, config := range objects.Configs {
			d.diagnostics = append(d.diagnostics, config.UnusedRoles(pools)...)
		}
		return nil
	}, nil
}

// expect refuses a draft whose base is not the revision that the caller has looked at. With 0, any will do.
func (d *draft) expect(want int32) error {
	if want != 0 && want != d.base.Number {
		return status.Errorf(codes.Aborted, "the latest revision is %d, not %d, so nothing was changed; "+
			"`lockstep rollout history` tells who made it", d.base.Number, want)
	}
	return nil
}

// admit checks a request, and returns its files.
func admit(req *pb.ApplyRequest) ([]renderer.File, error) {
	switch owner := req.GetOwner(); {
	case len(req.GetManifests()) == 0:
		return nil, status.Error(codes.InvalidArgument, `there is nothing to apply; give "manifests": [{"name": …, "text": …}]`)
	case req.GetIfRevision() < 0:
		return nil, status.Error(codes.InvalidArgument, "if_revision is negative; give a revision's number, or 0 for any")
	case pb.Cost_name[int32(req.GetMaxCost())] == "", req.GetMaxCost() == pb.Cost_COST_UNCHANGED:
		return nil, status.Error(codes.InvalidArgument, "max_cost is not a limit; give one from COST_WRITE to COST_REBOOT, or none")
	case req.GetPrune() && owner == "":
		return nil, status.Error(codes.InvalidArgument, "prune deletes what one owner applied before, so it needs an owner")
	case len(req.GetMessage()) > maxMessage:
		return nil, status.Errorf(codes.InvalidArgument, "the message has %d bytes; shorten it to %d", len(req.GetMessage()), maxMessage)
	case len(owner) > maxOwner || text.Line(owner) != owner:
		return nil, status.Errorf(codes.InvalidArgument, "the owner is not a name; give at most %d printable characters, with no space at either end", maxOwner)
	}
	files := make([]renderer.File, len(req.GetManifests()))
	for i, m := range req.GetManifests() {
		if m.GetText() != "" && len(m.GetData()) > 0 {
			return nil, status.Errorf(codes.InvalidArgument, "manifests[%d] has both text and data; give one", i)
		}
		files[i] = renderer.File{Name: m.GetName(), Data: m.GetData(), SkipUnknown: m.GetSkipUnknown(), Local: replayLocal(m.GetLocalFiles())}
		if m.GetText() != "" {
			files[i].Data = []byte(m.GetText())
		}
		if m.GetName() == "" {
			files[i].Name = "<stdin>"
		}
	}
	return files, nil
}

func (d *draft) put(objects *renderer.Objects) error {
	for _, pool := range objects.Pools {
		d.putPool(pool)
	}
	if objects.Disruption != nil {
		d.putPolicy(objects.Disruption)
	}
	for _, config := range objects.Configs {
		if err := d.putConfig(config, objects.Contents); err != nil {
			return err
		}
	}
	return nil
}
