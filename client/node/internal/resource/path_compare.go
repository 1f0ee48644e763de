package resource

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// comparePaths completes the goals that the kinds have set, and lists the paths that differ from theirs.
func (p *planner) comparePaths(ctx context.Context) error {
	for _, final := range slices.Sorted(maps.Keys(p.old.Paths)) {
		if _, wanted := p.goals[final]; !wanted {
			if err := p.giveBack(ctx, final); err != nil {
				return err
			}
		}
	}
	for _, h := range p.homes {
		if h.mode != 0 {
			if err := p.makeRoom(ctx, path.Join(h.dir, "*"), h.dir, 0); err != nil {
				return err
			}
		}
	}
	for _, final := range slices.Sorted(maps.Keys(p.goals)) {
		if g := p.goals[final]; g.Kind != host.Absent {
			if err := p.makeRoom(ctx, final, cmp.Or(g.record.Name, final), g.UID); err != nil {
				return err
			}
		}
	}
	// A hard link follows its target. A directory must know whether it will be empty, and whether it is needed.
	turn := func(final string) int {
		return slices.Index([]host.Kind{hardlink, host.Directory}, p.goals[final].Kind)
	}
	order := slices.SortedFunc(maps.Keys(p.goals), func(a, b string) int { return cmp.Or(cmp.Compare(turn(a), turn(b)), cmp.Compare(b, a)) })
	changing, needed := map[string]bool{}, map[string]bool{}
	for _, final := range order {
		g := p.goals[final]
		if g.record.Want != nil {
			p.Ledger.Paths[final] = g.record
		}
		c, differs, err := p.compare(ctx, final, g.Kind == hardlink && changing[g.Target], needed[final])
		if err != nil {
			return err
		} else if !differs {
			continue
		}
		p.Paths, changing[final] = append(p.Paths, c), true
		for dir := path.Dir(final); dir != "/" && g.Kind != host.Absent; dir = path.Dir(dir) {
			needed[dir] = true
		}
		for dir := path.Dir(final); dir != "/" && c.Before.Kind != host.Absent && !c.WithHome && p.Parents[dir].Kind == host.Absent; dir = path.Dir(dir) {
			if p.Parents[dir], err = p.Files.Stat(dir); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(p.Paths, func(a, b PathChange) int { return cmp.Compare(a.Path, b.Path) })
	return nil
}

// makeRoom sets goals for the directories above a path that will exist. They are root's, but for those on the way to a user's
// own path in that user's home.
func (p *planner) makeRoom(ctx context.Context, final, name string, uid uint32) error {
	h, err := p.homeOf(ctx, uid)
	for dir := path.Dir(final); dir != "/" && err == nil; dir = path.Dir(dir) {
		g, planned := p.goals[dir]
		want := Entry{Info: host.Info{Kind: host.Directory, Mode: 0o755}}
		if host.Within(dir, h.dir) && h.dir != "" {
			if want.Owner = h.owner; path.Base(dir) == ".ssh" {
				want.Mode = 0o700
			}
		}
		var original ManagedPath
		if original = g.record; !planned {
			if now, err := p.Files.Stat(dir); err != nil || now.Kind == host.Directory {
				if err != nil {
					return err
				}
				continue
			}
			if original, err = p.original(ctx, dir, true); err != nil {
				return err
			}
			g.Entry = original.Entry
		}
		switch wanted := g.record.Want != nil; {
		case g.Kind == host.Directory && planned && (!wanted || !g.record.container() || g.UID != 0 || want.UID == 0):
		case g.Kind == host.Directory && !planned: // It comes with a home, and so stays.
			p.goals[dir] = goal{Entry: g.Entry}
		case g.Kind == host.Absent && !planned && p.provisional != nil && p.goals[final].record.Want == nil:
			p.goals[dir] = goal{Entry: want} // It went with its package, and comes back to hold an original. It is not Lockstep's.
		case g.Kind == host.Directory, g.Kind == host.Absent && !wanted:
			p.setGoal(dir, want, ManagedPath{Source: original.Source, Unwatched: true})
		case planned && !wanted:
			return fmt.Errorf("%s cannot be written, because %s goes back to being the %s that it first was; "+
				"list it under storage.directories to keep it a directory", name, dir, g.Kind)
		default:
			return fmt.Errorf("%s cannot be written, because %s is a %s; move that away, or change the config", name, dir, cmp.Or(g.Kind, "removed path"))
		}
	}
	return err
}

// compare returns the change that gives a path its goal, if it takes one. Relinked means that it is a hard link whose target
// changes, and needed that something below it changes.
func (p *planner) compare(ctx context.Context, final string, relinked, needed bool) (c PathChange, differs bool, err error) {
	g, old := p.goals[final], p.old.Paths[final]
	c = PathChange{Path: final, Wanted: g.record.Want != nil && g.record.Name != "", unit: g.record.Unit, rule: old.Rule}
	if c.Wanted {
		c.rule = g.record.Rule
	}
	switch {
	case c.Wanted && c.unit == "":
		c.Name = g.record.Name
	case !c.Wanted && old.Unit != "":
		c.unit = old.Unit
	case !c.Wanted:
		c.Name = old.Name
	}
	how, err := p.Difference(ctx, final, g.Entry)
	if err != nil {
		return c, false, err
	}
	now, err := p.Files.Stat(final)
	linked := old.Want != nil && old.Want.Kind == hardlink && p.Files.Same(final, old.Want.Target)
	switch {
	case err != nil:
		return c, false, err
	case relinked, linked && g.Kind != hardlink, p.renumbers(final):
	case how == "":
		// What matches on this OS may not on the next, whose own default takes the place of one that was never edited.
		if p.OS == nil || !c.Wanted || !host.Within(final, "/etc") {
			return c, false, nil
		}
	case p.leavesAlone(g, old) && !p.rewrites(c) && (!needed || now.Kind == host.Directory):
		return c, false, nil
	}

	contents := g.Kind != host.File || g.Digest != ""
	if c.Before, err = p.Capture(ctx, final, contents); err == nil && now.Kind == host.Absent && c.Wanted {
		c.Before, err = p.captureMade(ctx, final)
		c.WithHome = c.Before.Kind != host.Absent
	}
	if err != nil {
		return c, false, err
	}
	c.Edited = old.Want != nil && (now.Kind == host.Symlink && now.Target != old.Want.Target ||
		!old.Shared && !linked && now.Kind == host.File && contents && c.Before.Digest != old.Want.Digest)
	if c.Secret = old.Secret || g.record.Secret; c.Secret && c.Edited {
		p.note("no copy is saved of the edits to " + final + ", since it has a secret")
	}
	if c.After = g.Entry; how == "" && !relinked && !linked {
		c.Before = c.After
	} else if linked {
		c.Before = *old.Want // Undoing makes it a link again, and not a copy.
	} else if p.OS != nil && host.Within(final, "/etc") && p.OSTree() {
		c.Before.FromImage = p.asInImage(ctx, final, c.Before)
		c.After.FromImage = g.record.Want == nil && g.record.Source == fromImage
	}
	differs, err = p.replaceable(final, &c)
	return c, differs, err
}

// leavesAlone says whether the update asks of a path what the last one did, so that it differs only by drift, which is to stay.
func (p *planner) leavesAlone(g goal, old ManagedPath) bool {
	return g.record.Want != nil && old.Want != nil && *g.record.Want == *old.Want && g.record.Shared == old.Shared &&
		(!p.Repair || g.record.Unwatched)
}

// replaceable says whether what is at a path makes way for the change. A directory that is given back stays if others have put
// something in it, since that is theirs.
func (p *planner) replaceable(final string, c *PathChange) (bool, error) {
	const remedy = "; move it away, or change the config"
	if c.Before.Kind == host.Special {
		return false, fmt.Errorf("%s is a device, a socket or a pipe, and is not replaced%s", final, remedy)
	}
	if c.Before.Kind != host.Directory || c.After.Kind == host.Directory {
		return true, nil
	}
	names, err := p.Files.List(final)
	switch stays := func(name string) bool {
		g, planned := p.goals[path.Join(final, name)]
		return !planned || g.Kind != host.Absent
	}; {
	case err != nil, !c.WithHome && !slices.ContainsFunc(names, stays):
		return true, err
	case c.After.Kind == host.Absent && !c.Wanted:
		p.goals[final] = goal{Entry: c.Before}
		return false, nil
	}
	return false, fmt.Errorf("%s is a directory with something in it, and is not replaced%s", final, remedy)
}
