package revise

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

const (
	maxPools = 6000
	// maxRendered is how many bytes the rendered configs of one apply may have, without files' contents.
	maxRendered = 128 << 20
	// maxFindings is how many of the findings about pools' merges are listed.
	maxFindings = 3000
)

// rendering is one draft's. Pools that select the same configs share one merge.
type rendering struct {
	*draft
	reviser *Reviser
	merges  map[[sha256.Size]byte]*merge
	size    int
	// refused means that an error about a merge is listed.
	refused bool
}

// merge is what is kept of a rendered config. Its hash is empty if the configs cannot be merged.
type merge struct {
	hash, held       string
	spec, provenance *pb.Blob
	diagnostics      renderer.Diagnostics
	inputs
	// blinded means that it has a config whose secrets were changed.
	blinded bool
}

// render gives a new target to each pool whose inputs changed. The others keep theirs even if this release would render
// them otherwise, so that upgrading the server starts no rollout.
func (r *Reviser) render(ctx context.Context, d *draft) error {
	if len(d.pools) > max(maxPools, len(d.base.Pools)) {
		return status.Errorf(codes.ResourceExhausted, "this would make %d pools, and the limit is %d", len(d.pools), maxPools)
	}
	work := &rendering{reviser: r, draft: d, merges: map[[sha256.Size]byte]*merge{}}
	unselected, was, is := maps.Clone(d.given), fleet.SelectionsOf(d.base.Catalog), fleet.SelectionsOf(d.catalog())
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !d.scope.Has(name) { // It keeps its record, whatever a confined user's draft has.
			continue
		}
		pool, old := d.pools[name], d.base.Pools[name]
		before, err := was.Of(old.GetSpec())
		if err != nil {
			return err
		}
		after, err := is.Of(pool.GetSpec())
		if err != nil {
			return err
		}
		same := old != nil && sameInputs(before, after)
		d.bearing[name] = !same || d.givenPools[name] || !proto.Equal(old, pool)
		for _, config := range slices.Concat(before.Configs, after.Configs) {
			d.selected[config.GetName()] = true
		}
		for _, config := range after.Configs {
			d.bearing[name] = d.bearing[name] || d.given[config.GetName()] != nil
			delete(unselected, config.GetName())
			if pools := d.valuedIn[config.GetName()]; pools != nil {
				pools[name] = true
			}
		}
		if same || d.restored {
			continue
		}
		m, err := work.merge(ctx, pool.GetSpec(), is.Pools, after)
		if err != nil {
			return err
		}
		work.retarget(name, m)
	}
	for _, name := range slices.Sorted(maps.Keys(unselected)) {
		d.diagnostics = append(d.diagnostics, unselected[name].Unselected()...)
	}
	r.configs.keep(d.configs)
	return nil
}

func (w *rendering) merge(ctx context.Context, pool *pb.PoolSpec, pools []*pb.PoolSpec, in fleet.Inputs) (*merge, error) {
	m, sum := &merge{}, sha256.New()
	for _, config := range in.Configs {
		fmt.Fprintln(sum, config.GetName(), in.Roles[config.GetName()])
		m.blinded = m.blinded || w.blinded[config.GetName()]
	}
	key := [sha256.Size]byte(sum.Sum(nil))
	if w.merges[key] != nil {
		return w.merges[key], nil
	}
	w.merges[key] = m
	configs, err := w.reviser.configs.load(ctx, in.Configs, w.given)
	if err == nil {
		configs, err = renderer.Select(pool, pools, configs)
	}
	if err != nil {
		return nil, err
	}
	rendered, diagnostics := renderer.Render(configs)
	if m.diagnostics = diagnostics; rendered == nil {
		return m, nil
	}
	if m.hash, m.held = rendered.Hash, rendered.Held; m.held != "" {
		return m, nil
	}
	maps.Copy(w.blobs, rendered.Contents)
	if m.provenance, err = w.addMessage(&record.Provenance{Configs: rendered.Configs, Origins: rendered.Origins}); err != nil {
		return nil, err
	}
	if m.spec, err = w.addMessage(rendered.Spec); err != nil {
		return nil, err
	}
	if err := w.addInputs(m, rendered, configs); err != nil {
		return nil, err
	}
	w.size += int(m.spec.GetSize() + m.provenance.GetSize() + rendered.Spec.GetFirstBoot().GetSize())
	if w.size > maxRendered && w.grows {
		return nil, status.Errorf(codes.ResourceExhausted, "the rendered configs that this changes come to more than the limit of %d MiB, "+
			"without their files' contents; apply it for fewer pools at a time", maxRendered>>20)
	}
	return m, nil
}

func (w *rendering) retarget(name string, m *merge) {
	for _, diagnostic := range m.diagnostics {
		// An error is listed in any case if it is the first, since it refuses the draft.
		if len(w.diagnostics) < maxFindings || !w.refused && diagnostic.GetSeverity() == pb.Severity_SEVERITY_ERROR {
			diagnostic = proto.CloneOf(diagnostic)
			diagnostic.Message = "in pool " + name + ": " + diagnostic.GetMessage()
			w.diagnostics = append(w.diagnostics, diagnostic)
			w.refused = w.refused || diagnostic.GetSeverity() == pb.Severity_SEVERITY_ERROR
		}
	}
	if len(w.diagnostics) >= maxFindings {
		m.diagnostics = nil
	}
	if m.hash == "" {
		return
	}
	pool := proto.CloneOf(w.pools[name])
	w.pools[name] = pool
	if pool.Held = m.held; m.held != "" {
		return
	}
	w.setInputs(name, pool, m)
	if pool.Provenance = m.provenance; pool.GetTarget().GetHash() != m.hash {
		pool.Target = &pb.RenderedRef{Name: "rendered-" + name + "-" + w.id(m), Hash: m.hash, Spec: m.spec}
	}
	w.stamp(pool)
}

// id ends a rendered config's name. It is keyed, since the hash itself would let a viewer test a guess at a secret.
func (w *rendering) id(m *merge) string {
	if m.blinded {
		return "unknown"
	}
	mac := hmac.New(sha256.New, w.reviser.nameKey)
	mac.Write([]byte(m.hash))
	return hex.EncodeToString(mac.Sum(nil)[:len(m.hash)/2])
}
