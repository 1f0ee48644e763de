package revise

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/guard"
	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pernode"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// draft is a revision in the making. It shares records with its base, so it replaces them and never edits them.
type draft struct {
	base            *fleet.Head
	baseConfigs     map[string]*record.Config
	configs         map[string]*record.Config
	pools           map[string]*record.Pool
	disruption      *pb.DisruptionPolicy
	disruptionOwner string

	// given holds the configs of this apply by name, as they were read: unlike stored ones, they know their lines.
	given       map[string]*renderer.Config
	givenPools  map[string]bool
	givenPolicy bool
	// bearing holds the pools that a given or removed object bears on.
	bearing map[string]bool
	// failedBefore says, by pool, who has failed on its new target.
	failedBefore map[string]string

	blobs       map[string][]byte
	diagnostics renderer.Diagnostics
	// grows is false for a delete or an undo, which must work in a store that is nearly full.
	grows bool
	// restored means that the pools' targets come from an older revision, and are not rendered again.
	restored bool
	preface  string
	// message is what its author says of it.
	message string
	// force allows the deletion of a pool that has nodes, and whatever else the guard refuses.
	force bool
	// guarded is true of an apply. A delete or an undo says what it means.
	guarded bool
	// origins has, by name, what tells the given files from others of their names.
	origins map[string][]byte
	// pruning means that the input is all of its owner's objects.
	pruning bool
	// emptyFiles are those of the input that have no document, and skippedFiles those that have none for Lockstep.
	emptyFiles, skippedFiles []string
	// audience is who reads the result.
	audience view.Audience
	// scope is the pools of its author.
	scope access.Scope
	// selected holds the configs that some pool selects, before or after.
	selected map[string]bool
	// blinded holds the given configs whose secrets were changed for a viewer's plan. It is nil otherwise.
	blinded map[string]bool
	// guard is set once a guarded draft is rendered.
	guard *guard.Guard
	// expander serves all of the draft's expansions.
	expander *pernode.Expander
	// sent has, by pool, what a viewer's plan may expand.
	sent map[string]*sent
	// valuedIn has the pools that select each given config with node_values, by the config's name.
	valuedIn map[string]map[string]bool
	// strict makes errors of warnings.
	strict bool
	// maxCost is an apply's limit, if it has one.
	maxCost pb.Cost
}

func newDraft(base *fleet.Head) *draft {
	d := &draft{
		base: base, disruption: base.Catalog.GetDisruption(), baseConfigs: map[string]*record.Config{}, pools: map[string]*record.Pool{},
		given: map[string]*renderer.Config{}, givenPools: map[string]bool{}, bearing: map[string]bool{}, blobs: map[string][]byte{},
		disruptionOwner: base.Catalog.GetDisruptionOwner(), failedBefore: map[string]string{},
		sent: map[string]*sent{}, valuedIn: map[string]map[string]bool{}, selected: map[string]bool{},
	}
	for _, config := range base.Catalog.GetConfigs() {
		d.baseConfigs[config.GetName()] = config
	}
	d.configs = maps.Clone(d.baseConfigs)
	maps.Copy(d.pools, base.Pools)
	return d
}

// viewer says whether the draft is a viewer's plan.
func (d *draft) viewer() bool { return d.blinded != nil }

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
	if d.given[config.Name()] = config; config.HasNodeValues() {
		d.valuedIn[config.Name()] = map[string]bool{}
	}
	if proto.Equal(blob.Of(body), d.configs[config.Name()].GetBody()) {
		return nil
	}
	for _, b := range config.Blobs() {
		d.blobs[b.GetDigest()] = contents[b.GetDigest()]
	}
	d.configs[config.Name()] = &record.Config{
		Name: config.Name(), Labels: config.Labels(), PoolSelector: config.PoolSelector(), Body: d.add(body),
		Revision: d.base.Number + 1, File: text.Clip(text.Line(config.File()), 512), Owner: d.configs[config.Name()].GetOwner(),
		Origin: d.origins[config.File()],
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
		d.disruption, d.disruptionOwner = nil, ""
	}
}

// restore replaces all objects and targets with those of an older revision.
func (d *draft) restore(old *record.Catalog, number int32) {
	d.restored, d.preface = true, fmt.Sprintf("back to revision %d: ", number)
	d.disruption, d.disruptionOwner = old.GetDisruption(), old.GetDisruptionOwner()
	clear(d.configs)
	clear(d.pools)
	for _, config := range old.GetConfigs() {
		config.Revision = d.base.Number + 1
		if now := d.baseConfigs[config.GetName()]; proto.Equal(now.GetBody(), config.GetBody()) {
			config.Revision, config.File, config.Origin = now.GetRevision(), now.GetFile(), now.GetOrigin()
		}
		d.configs[config.GetName()] = config
	}
	for _, pool := range old.GetPools() {
		d.stamp(pool)
		d.pools[pool.GetSpec().GetName()] = pool
	}
}

// stamp notes the revisions in which a pool's target and its nodes' values last changed. To come back to an older target is a new
// rollout, which starts with no limit.
func (d *draft) stamp(pool *record.Pool) {
	old := d.base.Pools[pool.GetSpec().GetName()]
	if pool.ValuesRevision = old.GetValuesRevision(); !proto.Equal(pool.GetNodeValues(), old.GetNodeValues()) {
		pool.ValuesRevision = d.base.Number + 1
	}
	if pool.TargetRevision = old.GetTargetRevision(); pool.GetTarget().GetHash() != old.GetTarget().GetHash() {
		pool.TargetRevision, pool.MaxCost, pool.MaxCostFor = d.base.Number+1, pb.Cost_COST_UNSPECIFIED, ""
		pool.MaxCostWants = nil
	}
}

// sameBody leaves out the owner, which no node sees.
func sameBody(a, b *record.Config) bool { return a.GetBody().GetDigest() == b.GetBody().GetDigest() }

func (d *draft) catalog() *record.Catalog {
	catalog := &record.Catalog{Disruption: d.disruption, DisruptionOwner: d.disruptionOwner}
	for _, name := range slices.Sorted(maps.Keys(d.configs)) {
		catalog.Configs = append(catalog.Configs, d.configs[name])
	}
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		catalog.Pools = append(catalog.Pools, d.pools[name])
	}
	return catalog
}
