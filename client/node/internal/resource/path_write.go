package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// volatile says whether a path is in a tree that a boot empties.
func volatile(p string) bool { return host.Within(p, "/run") || host.Within(p, "/tmp") }

// locate returns the path at which a change is to be made. An undo follows a directory that root has moved behind a link.
func (m Machine) locate(p *Plan, c PathChange) string {
	if !p.undo {
		return c.Path
	}
	moved, err := host.Resolve(c.Path, false, func(dir string) (host.Info, error) {
		info, err := m.Files.Stat(dir)
		if p.changes(dir) {
			info.Kind = host.Directory // A link there is the update's own.
		}
		return info, err
	})
	if err != nil {
		return c.Path // A user's link is set aside.
	}
	return moved
}

// apply removes children before their parents, and then writes parents before their children, and hard links last.
func (paths) apply(ctx context.Context, m Machine, p *Plan) (tasks []func() error) {
	var written []string
	tidied := map[string]bool{}
	add := func(c PathChange, do func(writer) error) {
		tasks = append(tasks, func() (err error) {
			c.Path = m.locate(p, c)
			if dir := path.Dir(c.Path); !tidied[dir] {
				tidied[dir] = true
				m.Files.Tidy(c.Path)
			}
			if c.After, err = m.concrete(ctx, c.Path, c.After); err != nil {
				return err
			}
			return do(writer{m, c, p.undo, p.Parents})
		})
	}
	for _, c := range slices.Backward(p.Paths) {
		add(c, func(w writer) error { return w.clear(ctx) })
	}
	for _, hardlinks := range []bool{false, true} {
		for _, c := range p.Paths {
			if (c.After.Kind == hardlink) == hardlinks {
				add(c, func(w writer) error { return w.write(ctx, &written) })
			}
		}
	}
	return append(tasks, func() error { return m.Relabel(ctx, written...) })
}

// writer makes one change. An update preserves the inode that it replaces or removes, and an undo moves that back.
type writer struct {
	Machine
	PathChange
	undo    bool
	parents map[string]host.Info
}

// remake brings back a directory that has gone since the switch. What a user has put in its place is set aside.
func (w writer) remake(ctx context.Context, dir string) error {
	was := w.parents[dir]
	if was.Kind != host.Directory {
		return nil
	}
	if err := w.remake(ctx, path.Dir(dir)); err != nil {
		return err
	}
	now, err := w.Files.Stat(dir)
	if err != nil || now.Kind == host.Directory || now.Kind != host.Absent && now.UID == 0 {
		return err
	}
	if now.Kind != host.Absent {
		err = w.Files.SetAside(dir)
	}
	return errors.Join(err, w.Files.Mkdir(dir, was), w.Relabel(ctx, dir))
}

// makeWay comes before what a path holds is replaced or removed.
func (w writer) makeWay(ctx context.Context) error {
	if err := w.saveEdit(ctx, w.PathChange); w.undo {
		return nil // A full disk must not hold up a rollback.
	} else if err != nil {
		return err
	}
	return w.Files.Preserve(w.Path)
}

// clear removes what is to go, and what a rename cannot replace.
func (w writer) clear(ctx context.Context) error {
	now, err := w.Files.Stat(w.Path)
	if err != nil || now.Kind == host.Absent || w.After.Kind != host.Absent && (now.Kind == host.Directory) == (w.After.Kind == host.Directory) {
		return err
	}
	if now.Kind != host.Directory {
		err = w.makeWay(ctx)
	} else if names, unread := w.Files.List(w.Path); unread == nil && len(names) == 0 {
		err = w.makeWay(ctx)
	}
	if err == nil {
		err = w.Files.RemoveKeys(w.Path)
	}
	switch {
	case !errors.Is(err, host.ErrNotEmpty):
		return err
	case w.After.Kind == host.Absent:
		return nil // What others put in a directory is theirs, so it stays.
	case w.undo:
		return w.Files.SetAside(w.Path)
	}
	return err
}

// write gives the path its contents and attributes, and adds it to those that need a label.
func (w writer) write(ctx context.Context, written *[]string) error {
	want := w.After
	now, err := w.Files.Stat(w.Path)
	switch {
	case err != nil, want.Kind == host.Absent:
		return err
	case w.undo && w.WithHome && now.Kind == host.Absent:
		return nil // The home was never made.
	case want.Kind == host.Directory && now.Kind == host.Directory && w.Before.Kind == host.Absent && w.Name == "":
		return nil // It is only to hold something, and someone else has made it, as for a new user's home.
	}
	if dir, _ := w.Files.Stat(path.Dir(w.Path)); !w.undo && volatile(path.Dir(w.Path)) && dir.Kind == host.Absent {
		return nil // A boot has taken its directory away.
	}
	original := false // Only the inode from before the update keeps its label. All else gets the policy's.
	if w.undo {
		if err := w.remake(ctx, path.Dir(w.Path)); err != nil {
			return err
		}
		if kept, _ := w.Files.Stat(w.Files.Preserved(w.Path)); kept.Kind != host.Absent {
			_ = w.makeWay(ctx)
			original = w.putBack(w.Path) == nil // If that fails, the copy among the blobs serves.
		}
	}
	if !original {
		*written = append(*written, w.Path)
	}
	// What already matches is not written, so a path that could not be changed does not also fail the rollback.
	_, names := w.Files.Inode(w.Path)
	unlink := w.Before.Kind == hardlink && want.Kind == host.File && names > 1 && !w.undo
	if how, err := w.Difference(ctx, w.Path, want); err != nil || how == "" && !unlink {
		return err
	}
	held, err := w.Files.Stat(w.Path)
	switch {
	case err != nil:
		return err
	case want.Kind == host.Directory:
		return w.Files.Mkdir(w.Path, want.Info)
	case w.inPlace(held.Kind):
		return w.Files.SetAttributes(w.Path, want.Info, w.Inode)
	}
	switch err := w.makeWay(ctx); {
	case err != nil:
		return err
	case want.Kind == host.Symlink:
		return w.Files.Symlink(w.Path, want.Info)
	case want.Kind == hardlink:
		return w.Files.Hardlink(w.Path, want.Target)
	}
	if text, ok := w.keysIn(ctx, w.Path, want); ok {
		return w.Files.WriteKeys(w.Path, want.Info, text)
	}
	return w.Files.Write(w.Path, want.Info, func(out io.Writer) error {
		if want.Digest == "" {
			return nil
		}
		return w.Blobs.Copy(ctx, out, want.Digest)
	})
}

func (paths) check(ctx context.Context, m Machine, p *Plan) error {
	for _, c := range p.Paths {
		if err := m.checkPath(ctx, p, c); err != nil {
			return err
		}
	}
	return nil
}

func (m Machine) checkPath(ctx context.Context, p *Plan, c PathChange) error {
	final := m.locate(p, c)
	now, err := m.Files.Stat(final)
	switch {
	case err != nil:
		return err
	case now.Kind == host.Directory && (c.After.Kind == host.Absent || c.After.Kind == host.Directory && c.Name == ""):
		return nil // It stays if others have put something in it, and one that only holds things may be a home.
	case now.Kind == host.Absent && (p.undo && c.WithHome || volatile(final)):
		return nil
	}
	if how, err := m.Difference(ctx, final, c.After); err != nil || how != "" {
		return cmp.Or(err, fmt.Errorf("%s %s", final, how))
	}
	return nil
}

// Missed lists the changes of a plan that was applied whose paths are exactly as before it. So they are if their file system was
// not mounted at the time.
func (m Machine) Missed(ctx context.Context, p *Plan) (missed []PathChange) {
	for _, c := range p.Paths {
		undone := c
		undone.Swap = c.reversed()
		if m.checkPath(ctx, p, c) != nil && m.checkPath(ctx, p, undone) == nil {
			missed = append(missed, c)
		}
	}
	return missed
}
