package change

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// OriginalPath is what a path held before Lockstep first wrote it.
type OriginalPath struct {
	Entry
	// Name is the path as the config spelt it, which is what disruption rules match. It is empty for a directory that
	// was made only to hold something.
	Name string `json:"name,omitempty"`
	// Shared means that the config sets a file's mode and owner, and leaves its contents to the machine.
	Shared bool `json:"shared,omitempty"`
	// Want is what the config made of the path, if it names it.
	Want *Entry `json:"want,omitempty"`
}

// PathChange is a final path that differs.
type PathChange struct {
	Path string `json:"path"`
	Name string `json:"name,omitempty"` // as in OriginalPath
	// Wanted means that the target names the path. Otherwise it is being given back, or made to hold something.
	Wanted bool `json:"wanted,omitempty"`
	Swap[Entry]
}

// goal is what a final path should hold.
type goal struct {
	Entry
	name   string
	wanted bool
}

// tree plans the paths.
type tree struct {
	*planner
	goals map[string]goal // by final path
}

func (p *planner) planPaths(ctx context.Context) error {
	t := &tree{planner: p, goals: map[string]goal{}}
	for _, w := range wishes(p.spec) {
		if err := t.adopt(ctx, w); err != nil {
			return err
		}
	}
	for final, original := range p.old.Paths {
		if _, wanted := t.goals[final]; !wanted {
			if err := t.giveBack(ctx, final, original); err != nil {
				return err
			}
		}
	}
	for _, final := range slices.Sorted(maps.Keys(t.goals)) {
		if err := t.makeRoom(final); err != nil {
			return err
		}
	}
	// Children come first, so that a directory knows whether it will be empty.
	for _, final := range slices.Backward(slices.Sorted(maps.Keys(t.goals))) {
		if err := t.compare(ctx, final); err != nil {
			return err
		}
	}
	if err := t.relink(ctx); err != nil {
		return err
	}
	slices.SortFunc(p.Paths, func(a, b PathChange) int { return cmp.Compare(a.Path, b.Path) })
	for _, c := range p.Paths {
		if c.Name != "" && (c.Before != c.After || p.OS == nil) {
			p.priced = append(p.priced, disruption.Change{Kind: disruption.Path, Name: c.Name, Contents: func() (before, after []byte, err error) {
				if before, err = p.settings(ctx, c.Before.Digest); err == nil {
					after, err = p.settings(ctx, c.After.Digest)
				}
				return before, after, err
			}})
		}
	}
	return nil
}

// compare adds a change if a path differs from its goal.
func (t *tree) compare(ctx context.Context, final string) error {
	g := t.goals[final]
	now, err := t.capture(ctx, final, g.Kind != host.File || g.Digest != "")
	// What matches on this OS may not on the next, whose own default takes the place of one that was never edited.
	if err != nil || now == g.Entry && (t.OS == nil || !g.wanted) || g.Kind == hardlink && now.Kind == host.File {
		return err
	}
	if now.Kind == host.Special {
		return fmt.Errorf("%s is a device, a socket or a pipe, and is not replaced; move it away, or change the config", final)
	}
	if now.Kind == host.Directory && g.Kind != host.Directory {
		empty, err := t.emptied(final)
		if err != nil {
			return err
		}
		if !empty && g.Kind == host.Absent && !g.wanted {
			t.goals[final] = goal{Entry: now} // What others put in a directory is theirs, so it stays.
			return nil
		} else if !empty {
			return fmt.Errorf("%s is a directory with something in it, and is not replaced; move it away, or change the config", final)
		}
	}
	if g.Kind != hardlink {
		t.Paths = append(t.Paths, PathChange{final, g.name, g.wanted, Swap[Entry]{now, g.Entry}})
	}
	return nil
}

func (t *tree) emptied(dir string) (bool, error) {
	names, err := t.Files.List(dir)
	return !slices.ContainsFunc(names, func(name string) bool {
		g, planned := t.goals[path.Join(dir, name)]
		return !planned || g.Kind != host.Absent
	}), err
}

// relink adds a change for each hard link that is not one yet, or whose target is about to be replaced.
func (t *tree) relink(ctx context.Context) error {
	replaced := map[string]bool{}
	for _, c := range t.Paths {
		replaced[c.Path] = true
	}
	for final, g := range t.goals {
		if g.Kind != hardlink {
			continue
		}
		target := g.Target
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(final), target)
		}
		target, err := t.resolve(target, false)
		if err != nil {
			return err
		}
		if info, err := t.future(target); err != nil || info.Kind != host.File {
			return cmp.Or(err, fmt.Errorf("%s cannot be a hard link to %s, which is not a regular file", g.name, target))
		}
		t.Ledger.Paths[final].Want.Target = target
		if g.Target = target; replaced[target] || !t.Files.Same(final, target) {
			now, err := t.capture(ctx, final, true)
			if err != nil {
				return err
			}
			if t.Files.Same(final, target) {
				now = g.Entry // Undoing makes it a link again, not a copy.
			}
			t.Paths = append(t.Paths, PathChange{final, g.name, true, Swap[Entry]{now, g.Entry}})
		}
	}
	return nil
}
