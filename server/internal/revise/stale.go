package revise

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// keepStale sees to it that no node which is ahead of a restored store goes back as a side effect. A pool stays stale, and so
// grants nothing while it has such a node, until a change shows that what was lost is back. An undo says what it means.
func (d *draft) keepStale(f *fleet.Fleet) {
	if f.Epoch.GetNumber() == 0 || d.restored {
		return
	}
	// These have the pools with nodes that may be ahead, and whether the new target is what one of those runs.
	reproduced := map[string]bool{}
	for _, n := range f.Nodes {
		if moved := fleet.Moved(n.Node); moved || n.GetRestored().GetUnheard() {
			reproduced[n.Pool] = reproduced[n.Pool] || moved && n.GetCurrent().GetHash() == d.pools[n.Pool].GetTarget().GetHash()
		}
	}
	// A config is as the backup had it unless it has been changed since, or is given again.
	fromBackup := func(c *record.Config) bool {
		return d.given[c.GetName()] == nil && c.GetRevision() <= f.Epoch.GetRevision()
	}
	selections := fleet.SelectionsOf(d.catalog())
	for name, pool := range d.pools {
		if !d.bearing[name] || d.base.Pools[name] == nil || !f.Stale(name) || pool.GetTargetRevision() <= f.Epoch.GetRevision() {
			continue
		}
		selected, _ := selections.Of(pool.GetSpec()) // It has been rendered from these.
		back, ahead := reproduced[name]
		pool = proto.CloneOf(pool)
		if pool.StaleIn = 0; ahead && !back && (len(d.given) == 0 || slices.ContainsFunc(selected.Configs, fromBackup)) {
			pool.StaleIn = f.Epoch.GetNumber()
		}
		d.pools[name] = pool
	}
}
