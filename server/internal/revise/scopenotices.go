package revise

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// unsettled returns a confined user's pools whose nodes the draft may give something else to run, or place elsewhere.
func (d *draft) unsettled() []string {
	if !d.scope.Confined() {
		return nil
	}
	moves := len(d.replaced()) > 0
	return slices.DeleteFunc(slices.Clone(d.scope), func(name string) bool {
		was, is := d.base.Pools[name], d.pools[name]
		return !moves && was.GetTarget().GetHash() == is.GetTarget().GetHash() && proto.Equal(was.GetNodeValues(), is.GetNodeValues())
	})
}

// scopeNotices tells a confined user what their draft leaves for others to do.
func (d *draft) scopeNotices(f *fleet.Fleet) (found renderer.Diagnostics) {
	if !d.scope.Confined() {
		return nil
	}
	add := func(message string) {
		found = append(found, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_NOTICE, Message: message})
	}
	for _, pool := range d.unsettled() {
		if slices.ContainsFunc(f.WaitingOnFailure(pool), func(later string) bool { return !d.scope.Has(later) }) {
			add("a pool that is not yours waits for " + pool + ", which has failed; this pauses that pool, so tell its owners")
		}
	}
	back := &draft{scope: d.scope, base: &fleet.Head{Pools: d.pools}}
	for _, name := range slices.Sorted(maps.Keys(d.base.Pools)) {
		if is := d.pools[name]; is != nil && d.scope.Has(name) && back.checkSpec(is.GetSpec(), d.base.Pools[name].GetSpec()) != nil {
			add("only a user of every pool could take back this change to pool " + name)
		}
	}
	return found
}
