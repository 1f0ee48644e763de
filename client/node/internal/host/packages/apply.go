package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// application is one call of Apply.
type application struct {
	*manager
	*state
	t host.Transaction
	// changes are those of the transaction that can be made.
	changes []host.PackageChange
	// overtaken means that another program changed the database while Apply waited for the lock.
	overtaken bool
}

func (m *manager) Apply(ctx context.Context, t host.Transaction) error {
	if len(t.Changes) == 0 {
		return job.Wait(ctx)
	}
	if t.Saved == "" {
		return errNotFetched
	}
	unlock, err := store.Lock(ctx, job.Dir+"/apply.lock")
	if err != nil {
		return err
	}
	defer unlock()
	if err := job.Wait(ctx); err != nil {
		return err
	}
	// The rollback of a change that never got the lock need not wait for it either.
	if m.driver.Holder() != "" && m.Check(ctx, t) == nil {
		return m.driver.Tidy()
	}
	stamp := m.driver.Stamp()
	if err := m.awaitTurn(ctx); err != nil {
		return err
	}
	a := &application{manager: m, t: t, overtaken: stamp != m.driver.Stamp()}
	if a.state, err = m.load(t); err != nil {
		return err
	}
	err = a.run(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := errors.Join(err, m.driver.Tidy()); err != nil {
		return err
	}
	return m.Check(ctx, t)
}

// awaitTurn waits for Lockstep's own job, and then for whoever else holds the lock.
func (m *manager) awaitTurn(ctx context.Context) error {
	if err := job.Wait(ctx); err != nil {
		return err
	}
	defer progress.Awaiting(ctx)()
	for {
		locked := m.unlocked()
		if locked == nil {
			return nil
		}
		if !backoff.Sleep(ctx, 200*time.Millisecond) {
			return fmt.Errorf("%w: %w", locked, ctx.Err())
		}
	}
}

func (a *application) run(ctx context.Context) error {
	if a.t.Undo {
		if err := a.store.Release(); err != nil {
			return err
		}
	}
	if err := errors.Join(os.MkdirAll(a.dir, 0o700), a.noteLeft()); err != nil {
		return err
	}
	a.choose(ctx)
	if !a.t.Undo {
		if err := a.begin(ctx); err != nil {
			return err
		}
		if err := errors.Join(a.pass(ctx, driver.Gently), a.noteLeft()); err != nil {
			return err
		}
		return a.finish(ctx, a.changes)
	}
	if err := a.beginUndo(ctx); err != nil {
		return err
	}
	err := a.undo(ctx)
	if _, failed := errors.AsType[job.Failure](err); err != nil && !failed {
		return err
	}
	db, unread := a.driver.Read(ctx, false)
	if unread != nil {
		return unread
	}
	// The packages that did come back get their files and marks, whatever became of the others.
	return errors.Join(err, a.finish(ctx, driver.Filter(a.changes, db.Made)))
}

// choose leaves out what has no archive, and what could not change without it.
func (a *application) choose(ctx context.Context) {
	a.changes = driver.Filter(a.t.Changes, func(c host.PackageChange) bool { return !driver.Moves(c) || possible(c) })
	if len(a.changes) == len(a.t.Changes) {
		return
	}
	db, err := a.driver.Read(ctx, false)
	if err != nil {
		return // The pass reports it.
	}
	if !slices.ContainsFunc(a.t.Changes, func(c host.PackageChange) bool { return !possible(c) && !db.Made(c) }) {
		a.changes = a.t.Changes
		return
	}
	// Packages of one source have the same versions, and mostly need each other.
	source := func(c host.PackageChange) string { return c.Before.Version + " " + c.After.Version }
	pending := driver.Filter(a.changes, func(c host.PackageChange) bool { return driver.Moves(c) && !db.Made(c) })
	taken := driver.Most(pending, source, func(some []host.PackageChange) bool { return a.driver.Consistent(ctx, some) == nil })
	a.changes = driver.Filter(a.changes, func(c host.PackageChange) bool { return !slices.Contains(pending, c) || slices.Contains(taken, c) })
}

// begin saves what a rollback needs of each package that has not yet been touched.
func (a *application) begin(ctx context.Context) error {
	fresh := driver.Filter(a.changes, func(c host.PackageChange) bool { return a.Stages[c.Name] == untouched })
	if fresh != nil && a.overtaken {
		if err := a.Verify(ctx, host.Transaction{Changes: fresh, Saved: a.t.Saved}); err != nil {
			return err
		}
	}
	if err := a.reserve(host.Transaction{Changes: fresh}); err != nil {
		return err
	}
	if err := a.saveBefore(ctx, fresh); err != nil {
		return fmt.Errorf("saving what a rollback needs: %w", err)
	}
	for _, c := range a.changes {
		a.Stages[c.Name] = changing
	}
	return a.save()
}

func (a *application) saveBefore(ctx context.Context, changes []host.PackageChange) error {
	if changes == nil {
		return nil
	}
	// An archive may be rebuilt, and Keep must not take the new file for one that nothing needs.
	unlock, err := a.store.LockArchives(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	saved, err := a.driver.Save(ctx, driver.Filter(changes, driver.Moves))
	if err != nil {
		return err
	}
	for _, c := range changes {
		kept := saved[c.Name]
		kept.Absent = append(kept.Absent, a.absent(c)...)
		a.Saved[c.Name], saved[c.Name] = kept, kept
		if err := a.noteBefore(c.Name); err != nil {
			return err
		}
	}
	return nil
}

// absent lists the files, other than configuration files, that a change would add.
func (a *application) absent(c host.PackageChange) []string {
	archive, _ := a.store.Archive(c.After.Archive) // A removal has none.
	return driver.Filter(archive.Paths, func(path string) bool {
		_, isConffile := archive.Conffiles[path]
		_, err := os.Lstat(path)
		return !isConffile && errors.Is(err, os.ErrNotExist)
	})
}

// removeStrays deletes the files that a change which was cut short had unpacked, but not yet entered in the database.
func (a *application) removeStrays(name string) (err error) {
	for _, path := range a.Saved[name].Absent {
		for _, stray := range []string{path, path + ".dpkg-new"} {
			if info, missing := os.Lstat(stray); missing == nil && !info.IsDir() {
				err = errors.Join(err, os.Remove(stray))
			}
		}
	}
	return err
}

// beginUndo puts the configuration files back first, so that the old versions' scripts find what they know.
func (a *application) beginUndo(ctx context.Context) error {
	db, err := a.driver.Read(ctx, false)
	if err != nil {
		return err
	}
	touched := driver.Filter(a.changes, func(c host.PackageChange) bool { return a.Stages[c.Name] != untouched })
	for _, c := range touched {
		shipped := map[string][]string{}
		for _, name := range []string{c.Before.Archive, c.After.Archive} {
			archive, _ := a.store.Archive(name) // Without it, a file that differs counts as edited, and is kept.
			for path, hash := range archive.Conffiles {
				shipped[path] = append(shipped[path], hash)
			}
		}
		if err := a.noteWanted(c.Name, shipped); err != nil {
			return err
		}
		saved := a.Saved[c.Name]
		saved.Held = saved.Held || db.Latest(c.Name).Held
		a.Saved[c.Name], a.Stages[c.Name] = saved, undoing
	}
	if err := a.save(); err != nil {
		return err
	}
	for _, c := range touched {
		if c.After.Version != "" && c.Before.Version != "" {
			_ = a.restore(ctx, c.Name) // On a full disk, there may be room only afterwards. finish tries again.
		}
	}
	return nil
}

// undo makes passes with ever more force, until one succeeds.
func (a *application) undo(ctx context.Context) (err error) {
	for _, force := range []driver.Force{driver.Gently, driver.WithoutFirstScripts, driver.WithoutScripts} {
		err = a.pass(ctx, force)
		if _, failed := errors.AsType[job.Failure](err); !failed {
			break
		}
	}
	if err != nil {
		return err
	}
	touched := driver.Filter(a.changes, func(c host.PackageChange) bool { return a.Stages[c.Name] == undoing })
	incomplete := a.driver.Incomplete(touched)
	if incomplete == nil {
		return nil
	}
	return a.pass(ctx, driver.Gently, incomplete...)
}

// pass makes the changes that are not yet made, and those of some packages again.
func (a *application) pass(ctx context.Context, force driver.Force, again ...string) error {
	for {
		if err := a.awaitTurn(ctx); err != nil {
			return err
		}
		if err := a.try(ctx, force, again); !errors.Is(err, job.ErrLocked) {
			return err
		}
	}
}

func (a *application) try(ctx context.Context, force driver.Force, again []string) error {
	db, unread := a.driver.Read(ctx, false)
	unfinished, err := a.unfinished()
	if err := errors.Join(unread, err); err != nil {
		return err
	}
	p := driver.Pass{
		Undo: a.t.Undo, Force: force, Interrupted: len(unfinished) > 0, AfterUndo: slices.Contains(unfinished, undoMark),
		Path: a.store.Path("bin") + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	}
	var names []string
	for _, c := range driver.Filter(a.changes, driver.Moves) {
		// dpkg knows which packages it has finished, unless a rollback has taken their scripts away.
		doubtful := slices.Contains(unfinished, c.Name) && (!a.driver.Rebuilds() || !p.Undo && p.AfterUndo)
		if possible(c) && (!db.Made(c) || doubtful || slices.Contains(again, c.Name)) {
			p.Changes, names = append(p.Changes, c), append(names, c.Name)
		}
	}
	if names == nil && !p.Interrupted {
		return nil
	}
	for _, c := range p.Changes {
		if c.After.Version != "" {
			if _, err := a.store.Intact(ctx, c.After.Archive); err != nil {
				return err
			}
		}
	}
	if err := job.QuietSystemctl(a.store.Path("bin")); err != nil {
		return err
	}
	j, err := a.driver.Prepare(ctx, p)
	if err != nil {
		return err
	}
	marks := slices.Clone(names)
	if a.t.Undo {
		marks = append(marks, undoMark)
	} else {
		j.Last += a.leftScript(names) + "\n"
	}
	j.Last += fmt.Sprintf("[ $status != 0 ] || { rm %s && sync %s; }", job.Command(a.path(unfinishedFile)), job.Command(a.dir))
	if err := a.noteUnfinished(append(marks, unfinished...)); err != nil {
		return err
	}
	if err = j.Run(ctx); errors.Is(err, job.ErrLocked) {
		return cmp.Or(a.noteUnfinished(unfinished), err)
	}
	return err
}

// undoMark is among the unfinished packages if the pass was a rollback's. No package has such a name.
const undoMark = "(undo)"

func (a *application) noteUnfinished(names []string) error {
	slices.Sort(names)
	return disk.Write(a.path(unfinishedFile), []byte(strings.Join(slices.Compact(names), "\n")), 0o600)
}

// finish sets the marks, and after a rollback puts back the configuration files and the database's record of them.
func (a *application) finish(ctx context.Context, changes []host.PackageChange) error {
	unfinished, err := a.unfinished()
	if err != nil {
		return err
	}
	saved := map[string]driver.Saved{}
	for _, c := range changes {
		if a.Stages[c.Name] != undoing {
			continue
		}
		saved[c.Name] = a.Saved[c.Name]
		if err := errors.Join(a.removeStrays(c.Name), a.restore(ctx, c.Name)); err != nil {
			return err
		}
	}
	if err := a.awaitTurn(ctx); err != nil {
		return err
	}
	if err := a.driver.Finish(ctx, changes, saved); err != nil {
		return err
	}
	for _, c := range changes {
		switch {
		case slices.Contains(unfinished, c.Name):
		case a.t.Undo:
			delete(a.Stages, c.Name)
		default:
			kept := a.Saved[c.Name]
			kept.Absent = nil
			a.Saved[c.Name], a.Stages[c.Name] = kept, changed
		}
	}
	return a.save()
}
