package change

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

// Apply makes files, units and accounts what the plan says, from any state between its before and its after.
func (m Machine) Apply(ctx context.Context, p *Plan) error {
	var tasks []func() error
	for _, c := range p.Accounts { // They come before the files that they may own.
		tasks = append(tasks, func() error { return m.setAccount(ctx, c) })
	}
	for _, c := range p.Units {
		tasks = append(tasks, func() error { return m.disableUnit(ctx, c) })
	}
	tidied := map[string]bool{}
	for _, c := range slices.Backward(p.Paths) {
		tasks = append(tasks, func() error {
			if dir := path.Dir(c.Path); !tidied[dir] {
				tidied[dir] = true
				m.Files.Tidy(c.Path)
			}
			return m.clearPath(c, p.undo)
		})
	}
	for _, hardlinks := range []bool{false, true} {
		for _, c := range p.Paths {
			if c.After.Kind != host.Absent && (c.After.Kind == hardlink) == hardlinks {
				tasks = append(tasks, func() error { return m.writePath(ctx, c) })
			}
		}
	}
	var written []string
	for _, c := range p.Paths {
		if c.After.Kind != host.Absent {
			written = append(written, c.Path)
		}
	}
	tasks = append(tasks, func() error { return m.Relabel(ctx, written...) })
	for _, c := range p.Units {
		tasks = append(tasks, func() error { return m.enableUnit(ctx, c) })
	}
	tasks = append(tasks, func() error { return m.Accounts.PlaceKeys(ctx) }) // The files may have changed where sshd reads them.
	for _, c := range slices.Backward(p.Accounts) {
		tasks = append(tasks, func() error { return m.deleteAccount(ctx, c) })
	}
	return p.run(ctx, tasks)
}

// run does tasks in order. An update stops at the first that fails, but an undo does all that it can.
func (p *Plan) run(ctx context.Context, tasks []func() error) error {
	var first error
	for _, task := range tasks {
		if ctx.Err() != nil || first != nil && !p.undo {
			return cmp.Or(first, ctx.Err())
		}
		first = cmp.Or(first, task())
	}
	return first
}

// clearPath removes what is to go, and what a rename cannot replace.
func (m Machine) clearPath(c PathChange, undo bool) error {
	now, err := m.Files.Stat(c.Path)
	if err != nil || now.Kind == host.Absent || c.After.Kind != host.Absent && (now.Kind == host.Directory) == (c.After.Kind == host.Directory) {
		return err
	}
	switch err := m.Files.Remove(c.Path); {
	case !errors.Is(err, host.ErrNotEmpty):
		return err
	case c.After.Kind == host.Absent:
		return nil // What others put in a directory is theirs, so it stays.
	case undo:
		return m.Files.SetAside(c.Path)
	default:
		return err
	}
}

func (m Machine) writePath(ctx context.Context, c PathChange) error {
	want, err := m.own(ctx, c.After)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Path, err)
	}
	// What already matches is not written, so a path that could not be changed does not also fail the rollback.
	if differs, err := m.difference(ctx, c.Path, want); err != nil || differs == "" {
		return err
	}
	now, err := m.Files.Stat(c.Path)
	switch {
	case err != nil:
		return err
	case want.Kind == host.Directory && c.Name == "" && now.Kind == host.Directory && now.Owner != (host.Owner{}):
		return nil // It is only to hold something, and has since been made as a new user's home.
	case want.Kind == host.Directory:
		return m.Files.Mkdir(c.Path, want.Info)
	case want.Kind == host.Symlink:
		return m.Files.Symlink(c.Path, want.Info)
	case want.Kind == hardlink:
		return m.Files.Hardlink(c.Path, want.Target)
	case want.Digest == "" && now.Kind == host.File:
		return m.Files.SetAttributes(c.Path, want.Info)
	}
	return m.Files.Write(c.Path, want.Info, func(w io.Writer) error {
		if want.Digest == "" {
			return nil
		}
		return m.Blobs.Copy(ctx, w, want.Digest)
	})
}

// Check says how the machine differs from a plan that was applied. A path that was given back is the machine's again.
func (m Machine) Check(ctx context.Context, p *Plan) error {
	return cmp.Or(m.check(ctx, p, func(c PathChange) bool { return c.Wanted }), m.CheckBoot(ctx, p))
}

// CheckAll says what Apply has yet to do.
func (m Machine) CheckAll(ctx context.Context, p *Plan) error {
	// A directory stays if others have put something in it, and one that only holds things may have become a home.
	return m.check(ctx, p, func(c PathChange) bool {
		return (c.Before.Kind != host.Directory || c.After.Kind != host.Absent) && (c.After.Kind != host.Directory || c.Name != "")
	})
}

func (m Machine) check(ctx context.Context, p *Plan, counts func(PathChange) bool) error {
	for _, c := range p.Paths {
		if !counts(c) {
			continue
		}
		want, err := m.own(ctx, c.After)
		if err != nil {
			return fmt.Errorf("%s: %w", c.Path, err)
		}
		if differs, err := m.difference(ctx, c.Path, want); err != nil || differs != "" {
			return cmp.Or(err, fmt.Errorf("%s %s", c.Path, differs))
		}
	}
	return cmp.Or(m.checkUnits(ctx, p.Units), m.checkAccounts(ctx, p.Accounts))
}
