package revise

import (
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/forecast"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

const (
	unchanged = "unchanged"
	// policyName is the only name that a disruption policy can have.
	policyName = "cluster"
	// maxAuditedPools keeps an audit record small. One about more pools is for those who have the whole fleet.
	maxAuditedPools = 100
)

// version is an object in one revision. Its content is a nil pointer if that revision does not have it.
type version struct {
	content proto.Message
	owner   string
}

// change compares the draft with its base.
func (d *draft) change() *pb.Change {
	c := &pb.Change{Revision: d.base.Number, Warnings: d.diagnostics, Changed: !proto.Equal(d.catalog(), d.base.Catalog)}
	if c.GetChanged() {
		c.Revision, c.Message = c.Revision+1, d.message
	}
	note := func(kind, name string, given bool, before, after version) {
		result := "changed"
		switch {
		case proto.Equal(before.content, after.content) && before.owner == after.owner:
			result = unchanged
		case !before.content.ProtoReflect().IsValid():
			result = "created"
		case !after.content.ProtoReflect().IsValid():
			result = "deleted"
		case kind == "config" && d.blinded[name]:
			result = forecast.MayChange
		}
		if given || result != unchanged {
			c.Objects = append(c.Objects, &pb.ObjectChange{Kind: kind, Name: name, Result: result})
		}
	}
	for _, name := range union(d.baseConfigs, d.configs) {
		before, after := d.baseConfigs[name], d.configs[name]
		note("config", name, d.given[name] != nil, version{before.GetBody(), before.GetOwner()}, version{after.GetBody(), after.GetOwner()})
	}
	note("policy", policyName, d.givenPolicy,
		version{d.base.Catalog.GetDisruption(), d.base.Catalog.GetDisruptionOwner()}, version{d.disruption, d.disruptionOwner})
	for _, name := range union(d.base.Pools, d.pools) {
		before, after := d.base.Pools[name], d.pools[name]
		note("pool", name, d.givenPools[name], version{before.GetSpec(), before.GetOwner()}, version{after.GetSpec(), after.GetOwner()})
		if before.GetMaxCost() != after.GetMaxCost() && after != nil && before.GetTarget().GetHash() == after.GetTarget().GetHash() {
			c.Objects = append(c.Objects, &pb.ObjectChange{Kind: "max-cost", Name: name, Result: "changed"})
		}
		if d.bearing[name] {
			c.Pools = append(c.Pools, &pb.PoolChange{
				Name: name, PreviousTarget: before.GetTarget().GetName(), Target: after.GetTarget().GetName(), Held: after.GetHeld(),
				FailedBefore: d.failedBefore[name], NodeValuesChanged: !proto.Equal(before.GetNodeValues(), after.GetNodeValues()),
			})
		}
	}
	return c
}

// poolsOf returns the pools that a change bears on, with "" if it also has an object of no pool.
func (d *draft) poolsOf(change *pb.Change) (pools []string) {
	for _, pool := range change.GetPools() {
		pools = append(pools, pool.GetName())
	}
	for _, o := range change.GetObjects() {
		switch {
		case o.GetResult() == unchanged:
		case o.GetKind() == "pool":
			pools = append(pools, o.GetName())
		case o.GetKind() == "policy", o.GetKind() == "config" && !d.selected[o.GetName()]:
			pools = append(pools, "")
		}
	}
	if pools = slices.Compact(slices.Sorted(slices.Values(pools))); len(pools) > maxAuditedPools {
		return nil
	}
	return pools
}

// recallFailures notes the failures that are latched on the pools' new targets.
func (d *draft) recallFailures(f *fleet.Fleet) {
	for name, pool := range d.pools {
		hash := f.TargetOf(pool).GetHash()
		if hash == f.TargetOf(d.base.Pools[name]).GetHash() {
			continue
		}
		failures := f.Failures[fleet.Latch{Pool: name, Hash: hash}]
		var told []string
		for _, node := range slices.Sorted(maps.Keys(failures)) {
			told = append(told, node+" ("+text.Clip(text.Line(d.audience.Failure(failures[node])), 200)+")")
		}
		d.failedBefore[name] = text.Some(told, 3, ", ")
	}
}

func union[V any](a, b map[string]V) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(names)
	return slices.Compact(names)
}
