package activate

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// Touched is what an update has to do with units, and where it stands.
type Touched struct {
	// Restarted and Reloaded are named by its actions. A restart that starts no stopped unit counts as a reload.
	Restarted, Reloaded []string
	// Watched are the units that it enables, or whose files it changes.
	Watched []string
	// Removed are the units that it stops because it removes or masks them, and Disabled because it disables them.
	Removed, Disabled []string
	// Brought are the units, and the templates, that the machine lacked. In a rollback they are all that ran for the update.
	Brought []string

	// Back means that the old files are in place again, and Rebooted that the machine has booted since the switch.
	Back, Rebooted bool
}

func (t Touched) named(name string) bool {
	return slices.Contains(t.Restarted, name) || slices.Contains(t.Reloaded, name)
}

// Names lists every unit that the update touches.
func (t Touched) Names() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Restarted, t.Reloaded, t.Watched, t.Removed, t.Disabled, t.Brought))))
}

// Problem is what is wrong with a unit. They are in the order of their weight.
type Problem int

// The problems. With the first three, it is too early to tell.
const (
	JustStarted Problem = iota
	NotStarted
	NotStopped
	Stopped
	KeepsFailing
	Failed
	CannotLoad
)

var problems = [...]string{
	JustStarted: "has only just started", NotStarted: "has not finished starting", NotStopped: "has not stopped",
	Stopped: "has stopped", KeepsFailing: "keeps failing", Failed: "has failed", CannotLoad: "cannot be loaded",
}

// Fault is a unit that is not as it must be.
type Fault struct {
	Unit    string
	Problem Problem
	// Role is the unit's before the update, and Touched says whether the update touches it.
	Role    Role
	Touched bool
	// Until is when a unit that has only just started will have been up for long enough. It is zero if that is not known.
	Until time.Time
}

func (f Fault) Error() string {
	if f.Touched || f.Role == "" {
		return f.Unit + " " + problems[f.Problem]
	}
	return f.Unit + " ran before the update, and " + problems[f.Problem]
}

// Difference is how the units differ from what must hold, and what to do about that.
type Difference struct {
	// Faults has the weightiest first. Without any, the units have converged.
	Faults []Fault
	// Stop, Reset and Start are units to stop, to have their failure forgotten, and to start.
	Stop, Reset, Start []string
}

// Diff compares the units with what must hold: a unit that ran before, or that the update started, is active, unless it is a
// finished job, its condition failed, or the update stops it. What the update stops or, in a rollback, has brought does not
// run. All other units are someone else's, and are left alone.
func Diff(before Snapshot, now host.Units, touched Touched) (d Difference) {
	c := compare(before, now, touched)
	for _, name := range slices.Sorted(maps.Keys(c.now)) {
		u := c.now[name]
		fault := func(p Problem) {
			d.Faults = append(d.Faults, Fault{name, p, c.before[name], slices.Contains(c.all, name), u.SteadyAt})
		}
		switch required := c.required(u); {
		case c.ending[name] && u.State == host.Failed && c.before[name] != Broken:
			d.Reset = append(d.Reset, name)
		case c.ending[name] && u.State != host.Stopped && u.State != host.Failed:
			fault(NotStopped)
			d.Stop = append(d.Stop, name)
		case c.ending[name], !required && (c.Back || !slices.Contains(c.all, name) || c.before[name] == Broken):
		case u.File == host.Invalid:
			fault(CannotLoad)
		case u.State == host.Crashing:
			fault(KeepsFailing)
		case u.State == host.Failed:
			if fault(Failed); c.Back {
				d.Start = append(d.Start, name)
			}
		case !required, u.State == host.Running:
		case u.State == host.Settling:
			fault(JustStarted)
		case u.State != host.Stopped:
			fault(NotStarted)
		case !u.Job && !u.Skipped && !c.finished(u):
			// To start again what the update's own reload or restart has ended would hide that it does so.
			if fault(Stopped); c.Back || !c.named(name) && !slices.ContainsFunc(u.ReloadsWith, c.named) {
				d.Start = append(d.Start, name)
			}
		}
	}
	slices.SortStableFunc(d.Faults, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(b.Problem, a.Problem), cmp.Compare(rank(b.Touched), rank(a.Touched)))
	})
	if !c.Back && slices.ContainsFunc(d.Faults, func(f Fault) bool { return f.Problem >= Stopped && !slices.Contains(d.Start, f.Unit) }) {
		d.Start = nil // A start would pull in, and so hide, the unit that the update has broken.
	}
	for _, name := range d.Start { // systemd starts no socket whose service runs.
		for _, service := range c.now[name].Triggers {
			if c.Back && path.Ext(name) == ".socket" && c.now[service].Up() {
				d.Stop = append(d.Stop, service)
			}
		}
	}
	return d
}

func rank(first bool) int {
	if first {
		return 1
	}
	return 0
}

// comparison is Diff's arguments, with every unit under its own name.
type comparison struct {
	Touched
	before Snapshot
	now    host.Units
	all    []string
	// ending are the units that must not run.
	ending map[string]bool
}

func compare(before Snapshot, now host.Units, t Touched) *comparison {
	c := &comparison{Touched: t, before: Snapshot{}, now: host.Units{}, ending: map[string]bool{}}
	own := func(name string) string { return cmp.Or(now[name].Name, name) }
	for name, u := range now {
		c.now[own(name)] = u
	}
	for name, role := range before {
		if c.before[own(name)] == "" || own(name) == name {
			c.before[own(name)] = role
		}
	}
	for _, list := range []*[]string{&c.Restarted, &c.Reloaded, &c.Watched} {
		*list = slices.Clone(*list)
		for i, name := range *list {
			(*list)[i] = own(name)
		}
	}
	c.all = c.Names()
	if c.Back {
		c.endBrought()
	} else {
		c.endRemoved()
	}
	c.endDisplaced()
	return c
}

// endRemoved marks what the update stops, and what needs that. A unit that a restart pulls in again is no longer stopped.
func (c *comparison) endRemoved() {
	stops := func(name string) bool {
		return among(c.Disabled, name) && !c.Rebooted || among(c.Removed, name) && c.now[name].File == host.Gone
	}
	restarted := slices.DeleteFunc(slices.Clone(c.Restarted), stops)
	needed := c.reach(restarted, func(u host.Unit) []string { return u.Pulls })
	for name, u := range c.now {
		c.ending[name] = stops(name) && (!needed[name] || u.File == host.Gone)
	}
	c.spread(func(u host.Unit) bool { return c.before[u.Name] != "" && !slices.Contains(restarted, u.Name) })
}

// endBrought marks what ran for the update alone, unless a unit that stays has come to need it.
func (c *comparison) endBrought() {
	var staying []string
	for name, u := range c.now {
		if u.Up() && !slices.Contains(c.Brought, name) {
			staying = append(staying, name)
		}
	}
	needed := c.reach(staying, func(u host.Unit) []string { return u.Needs })
	for _, name := range c.Brought {
		c.ending[name] = !c.Rebooted && (!needed[name] || c.now[name].File == host.Gone)
	}
}

// endDisplaced marks the units that gave way to a conflicting one which stays, and those that stopped with them.
func (c *comparison) endDisplaced() {
	displaced := &comparison{now: c.now, ending: map[string]bool{}}
	for name, u := range c.now {
		for _, other := range u.Conflicts {
			for winner, loser := range map[string]string{name: other, other: name} {
				if c.now[winner].Up() && !c.ending[winner] && !c.now[loser].Up() {
					displaced.ending[loser] = true
				}
			}
		}
	}
	displaced.spread(func(u host.Unit) bool { return !u.Up() })
	maps.Copy(c.ending, displaced.ending)
}

// spread marks the units that need one which is marked, as far as they may follow.
func (c *comparison) spread(follows func(host.Unit) bool) {
	for again := true; again; {
		again = false
		for name, u := range c.now {
			if !c.ending[name] && follows(u) && slices.ContainsFunc(u.Needs, func(needed string) bool { return c.ending[needed] }) {
				c.ending[name], again = true, true
			}
		}
	}
}

// reach returns some units, and all that a relation leads to from them.
func (c *comparison) reach(from []string, next func(host.Unit) []string) map[string]bool {
	found := map[string]bool{}
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !found[name] {
			found[name], queue = true, append(queue, next(c.now[name])...)
		}
	}
	return found
}

// required says whether a unit must be active.
func (c *comparison) required(u host.Unit) bool {
	role, restarted := c.before[u.Name], slices.Contains(c.Restarted, u.Name)
	ran := role == Steady || role == MayEnd
	switch {
	case u.File == host.Gone:
		return false
	case c.Rebooted: // The boot decides what starts. What it leaves out was started by hand, or is no longer asked for.
		wanted := slices.ContainsFunc(u.WantedBy, func(name string) bool { return c.now[name].Up() })
		judged := ran || role == Drained || !c.Back && role != Broken && slices.Contains(c.all, u.Name) && !u.OnDemand
		return judged && (u.Ran || wanted) && path.Ext(u.Name) != ".target"
	case c.Back:
		return ran || role == Drained && restarted || role == Busy && c.named(u.Name) && (restarted || !u.Scheduled)
	}
	return ran || restarted || role != "" && role != Drained && !u.Scheduled && slices.Contains(c.Reloaded, u.Name)
}

// finished says whether a service has ended by itself, as a task does, with no tie to anything that has changed.
func (c *comparison) finished(u host.Unit) bool {
	changed := func(name string) bool {
		return slices.Contains(c.all, name) || c.before[name] != "" && c.now[name].State != host.Running
	}
	return c.before[u.Name] == MayEnd && u.Exited && (!c.Back || c.Rebooted) && !slices.Contains(c.all, u.Name) &&
		!slices.ContainsFunc(slices.Concat(u.Needs, u.Conflicts, u.ReloadsWith), changed)
}

// among says whether a list has a unit, or its template.
func among(list []string, name string) bool {
	template, _ := host.SplitUnit(name)
	return slices.Contains(list, name) || slices.Contains(list, template)
}
