package activate

import (
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// BeforeRollback is the last look at an update before it is undone, while systemd still has the new files. It returns the snapshot less
// the tasks that have finished, and the units that run for the update alone: those that it brought to the machine or started,
// and what they pulled in.
func BeforeRollback(before Snapshot, now host.Units, touched Touched) (Snapshot, []string) {
	c, after, brought := compare(before, now, touched), maps.Clone(before), []string{}
	// A failed unit is none of the update's doing, unless it has since taken the place of one that ran.
	fresh := func(u host.Unit) bool {
		displaces := slices.ContainsFunc(u.Conflicts, func(other string) bool { return before[other] == Steady || before[other] == MayEnd })
		return before[u.Name] == "" || before[u.Name] == Broken && (displaces || among(c.Brought, u.Name))
	}
	from := slices.Concat(c.Restarted, c.Watched)
	for name, u := range c.now {
		if among(c.Brought, name) {
			from = append(from, name)
		}
		if u.State == host.Stopped && c.finished(u) {
			delete(after, name)
		}
	}
	pulled := c.reach(from, func(u host.Unit) []string {
		if !fresh(u) && !slices.Contains(from, u.Name) {
			return nil
		}
		return u.Pulls
	})
	for _, name := range slices.Sorted(maps.Keys(pulled)) {
		// A slice would take all that is in it along, and a mount with no file was made by someone else.
		if u := c.now[name]; u.State != host.Stopped && fresh(u) && u.File != host.Gone && path.Ext(name) != ".slice" {
			brought = append(brought, name)
		}
	}
	return after, brought
}

// repeats says whether a rollback does an action again. It does not start a unit that was stopped before, unless that is a job,
// or the restart spreads to a unit that runs.
func (c *comparison) repeats(name string) bool {
	if u := c.now[name]; u.Job || c.before[name] != "" && !slices.Contains(c.Brought, name) {
		return u.File != host.Gone
	}
	return c.now[name].File != host.Gone && slices.ContainsFunc(slices.Collect(maps.Values(c.now)), func(u host.Unit) bool {
		return u.Up() && c.before[u.Name] != "" && slices.Contains(u.Needs, name)
	})
}
