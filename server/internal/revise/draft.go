package revise

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const unchanged = "unchanged"

// draft is a revision in the making. It shares records with its base, so it replaces them and never edits them.
type draft struct {
	base        *state.Head
	baseConfigs map[string]*record.Config
	configs     map[string]*record.Config
	pools       map[string]*record.Pool
	disruption  *pb.DisruptionPolicy

	// given holds the configs of this apply by name, as they were read: unlike stored ones, they know their lines.
	given       map[string]*renderer.Config
	givenPools  map[string]bool
	givenPolicy bool
	// bearing holds the pools that a given or removed object bears on.
	bearing map[string]bool

	blobs       map[string][]byte
	diagnostics renderer.Diagnostics
	// grows is false for a delete or an undo, which must work in a store that is nearly full.
	grows bool
	// restored means that the pools' targets come from an older revision, and are not rendered again.
	restored bool
	preface  string
	// force allows the deletion of a pool that has nodes.
	force bool
}

func newDraft(base *state.Head) *draft {
	d := &draft{
		base: base, disruption: base.Catalog.GetDisruption(), baseConfigs: map[string]*record.Config{}, pools: map[string]*record.Pool{},
		given: map[string]*renderer.Config{}, givenPools: map[string]bool{}, bearing: map[string]bool{}, blobs: map[string][]byte{},
	}
	for _, config := range base.Catalog.GetConfigs() {
		d.baseConfigs[config.GetName()] = config
	}
	d.configs = maps.Clone(d.baseConfigs)
	maps.Copy(d.pools, base.Pools)
	return d
}

func (d *draft) add(data []byte) *pb.Blob {
	b := blob.Of(data)
	d.blobs[b.GetDigest()] = data
	return b
}

func (d *draft) addMessage(m proto.Message) (*pb.Blob, error) {
	data, err := marshal.Marshal(m)
	return d.add(data), err
}

func (d *draft) putConfig(config *renderer.Config, contents map[string][]byte) error {
	body, err := config.MarshalBinary()
	if err != nil {
		return err
	}
	d.given[config.Name()] = config
	if proto.Equal(blob.Of(body), d.configs[config.Name()].GetBody()) {
		return nil
	}
	for _, b := range config.Blobs() {
		d.blobs[b.GetDigest()] = contents[b.GetDigest()]
	}
	d.configs[config.Name()] = &record.Config{
		Name: config.Name(), Labels: config.Labels(), Body: d.add(body), Revision: d.base.Number + 1,
		File: text.Clip(text.Line(config.File()), 512),
	}
	return nil
}

func (d *draft) putPool(spec *pb.PoolSpec) {
	pool := proto.CloneOf(cmp.Or(d.pools[spec.GetName()], &record.Pool{}))
	pool.Spec = spec
	d.pools[spec.GetName()], d.givenPools[spec.GetName()] = pool, true
}

// putPolicy replaces the user's disruption rules. To give none deletes them.
func (d *draft) putPolicy(policy *pb.DisruptionPolicy) {
	if d.disruption, d.givenPolicy = policy, true; proto.Size(policy) == 0 {
		d.disruption = nil
	}
}

// restore replaces all objects and targets with those of an older revision.
func (d *draft) restore(old *record.Catalog, number int32) {
	d.restored, d.preface = true, fmt.Sprintf("back to revision %d: ", number)
	d.disruption = old.GetDisruption()
	clear(d.configs)
	clear(d.pools)
	for _, config := range old.GetConfigs() {
		config.Revision = d.base.Number + 1
		if now := d.baseConfigs[config.GetName()]; proto.Equal(now.GetBody(), config.GetBody()) {
			config = now
		}
		d.configs[config.GetName()] = config
	}
	for _, pool := range old.GetPools() {
		d.stamp(pool)
		d.pools[pool.GetSpec().GetName()] = pool
	}
}

// render gives a new target to each pool whose inputs changed. The others keep theirs even if this release would render
// them otherwise, so that upgrading the server starts no rollout.
func (d *draft) render(ctx context.Context, cache *configCache) error {
	unselected := maps.Clone(d.given)
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		pool, old := d.pools[name], d.base.Pools[name]
		before, err := selection(old, d.baseConfigs)
		if err != nil {
			return err
		}
		after, err := selection(pool, d.configs)
		if err != nil {
			return err
		}
		same := old != nil && slices.Equal(before, after)
		d.bearing[name] = !same || d.givenPools[name] || !proto.Equal(old, pool)
		for _, config := range after {
			d.bearing[name] = d.bearing[name] || d.given[config.GetName()] != nil
			delete(unselected, config.GetName())
		}
		if same || d.restored {
			continue
		}
		configs, err := cache.load(ctx, after, d.given)
		if err != nil {
			return err
		}
		if err := d.renderPool(name, configs); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unselected)) {
		d.diagnostics = append(d.diagnostics, &pb.Diagnostic{
			Severity: pb.Severity_SEVERITY_WARNING, File: unselected[name].File(), Field: "metadata.labels",
			Message: fmt.Sprintf("no pool selects config %s, so it reaches no node; give it the role of a pool, or apply a pool that selects it", name),
		})
	}
	cache.keep(d.configs)
	return nil
}

func (d *draft) renderPool(name string, configs []*renderer.Config) (err error) {
	rendered, diagnostics := renderer.Render(configs)
	for _, diagnostic := range diagnostics {
		diagnostic.Message = "in pool " + name + ": " + diagnostic.GetMessage()
	}
	if d.diagnostics = append(d.diagnostics, diagnostics...); rendered == nil {
		return nil
	}
	pool := proto.CloneOf(d.pools[name])
	d.pools[name] = pool
	if pool.Held = rendered.Held; pool.GetHeld() != "" {
		return nil
	}
	if pool.Provenance, err = d.addMessage(&record.Provenance{Configs: rendered.Configs, Origins: rendered.Origins}); err != nil {
		return err
	}
	if pool.GetTarget().GetHash() != rendered.Hash {
		maps.Copy(d.blobs, rendered.Contents)
		pool.Target = &pb.RenderedRef{Name: rendered.Name(name), Hash: rendered.Hash}
		pool.Target.Spec, err = d.addMessage(rendered.Spec)
		d.stamp(pool)
	}
	return err
}

// stamp notes the revision in which a pool's target last changed. To come back to an older target is a new rollout.
func (d *draft) stamp(pool *record.Pool) {
	old := d.base.Pools[pool.GetSpec().GetName()]
	if pool.TargetRevision = old.GetTargetRevision(); pool.GetTarget().GetHash() != old.GetTarget().GetHash() {
		pool.TargetRevision = d.base.Number + 1
	}
}

// selection returns the configs that a pool selects, by name.
func selection(pool *record.Pool, configs map[string]*record.Config) ([]*record.Config, error) {
	selector, err := state.Selector(pool.GetSpec().GetConfigSelector())
	if err != nil {
		return nil, err
	}
	var selected []*record.Config
	for _, config := range configs {
		if selector.Matches(labels.Set(config.GetLabels())) {
			selected = append(selected, config)
		}
	}
	slices.SortFunc(selected, func(a, b *record.Config) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return selected, nil
}

// guard refuses to delete a pool that has nodes. It runs in the transaction that swaps the head.
func (d *draft) guard(f *state.Fleet, tx *state.Tx) error {
	var deleted int
	for _, name := range slices.Sorted(maps.Keys(d.base.Pools)) {
		if d.pools[name] != nil || d.force {
			continue
		}
		if n := len(f.Members(name)); n > 0 {
			return status.Errorf(codes.FailedPrecondition, "this would delete pool %s, which has %s; move them with `lockstep node label`, "+
				"or pass --force to let them fall to the next pool that selects them", name, text.Count(n, "node"))
		}
		// A node that joins one of these at this very moment is noticed, for as many as a transaction has room for.
		if deleted++; deleted < store.MaxOps-2 {
			tx.RequirePool(name)
		}
	}
	return nil
}

func (d *draft) catalog() *record.Catalog {
	catalog := &record.Catalog{Disruption: d.disruption}
	for _, name := range slices.Sorted(maps.Keys(d.configs)) {
		catalog.Configs = append(catalog.Configs, d.configs[name])
	}
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		catalog.Pools = append(catalog.Pools, d.pools[name])
	}
	return catalog
}

// change compares the draft with its base.
func (d *draft) change() *pb.Change {
	c := &pb.Change{Revision: d.base.Number, Warnings: d.diagnostics, Changed: !proto.Equal(d.catalog(), d.base.Catalog)}
	if c.GetChanged() {
		c.Revision++
	}
	note := func(kind, name string, given bool, before, after proto.Message) {
		result := "changed"
		switch {
		case proto.Equal(before, after):
			result = unchanged
		case !before.ProtoReflect().IsValid():
			result = "created"
		case !after.ProtoReflect().IsValid():
			result = "deleted"
		}
		if given || result != unchanged {
			c.Objects = append(c.Objects, &pb.ObjectChange{Kind: kind, Name: name, Result: result})
		}
	}
	for _, name := range union(d.baseConfigs, d.configs) {
		note("config", name, d.given[name] != nil, d.baseConfigs[name].GetBody(), d.configs[name].GetBody())
	}
	note("policy", "cluster", d.givenPolicy, d.base.Catalog.GetDisruption(), d.disruption)
	for _, name := range union(d.base.Pools, d.pools) {
		before, after := d.base.Pools[name], d.pools[name]
		note("pool", name, d.givenPools[name], before.GetSpec(), after.GetSpec())
		if d.bearing[name] {
			c.Pools = append(c.Pools, &pb.PoolChange{
				Name: name, PreviousTarget: before.GetTarget().GetName(), Target: after.GetTarget().GetName(), Held: after.GetHeld(),
			})
		}
	}
	return c
}

func union[V any](a, b map[string]V) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(names)
	return slices.Compact(names)
}
