package packages

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

var errNotFetched = errors.New("the change of packages was resolved, but not fetched")

func (m *manager) Verify(ctx context.Context, t host.Transaction) error {
	if len(t.Changes) == 0 {
		return nil
	}
	if t.Saved == "" {
		return errNotFetched
	}
	db, err := m.settled(ctx)
	if err != nil {
		return err
	}
	if err := m.unlocked(); err != nil {
		return err
	}
	if err := m.usable(db); err != nil {
		return err
	}
	// A mark that was changed since is no reason to keep a patch that has to go.
	if differences := differences(db, t.Reverse(), !t.Undo); differences != nil {
		return fmt.Errorf("the packages have changed in the meantime: %s", text.Some(differences, 5, "; "))
	}
	moves := driver.Filter(t.Changes, driver.Moves)
	if moves == nil {
		return nil
	}
	for _, c := range moves {
		if db.Latest(c.Name).Held {
			return driver.Request{DB: db}.HeldError(c.Name)
		}
		if !possible(c) {
			return fmt.Errorf("%s cannot go back to %s, since no archive of that version could be had", c.Name, c.After.Version)
		}
		for _, archive := range []string{c.Before.Archive, c.After.Archive} {
			if archive == "" {
				continue
			}
			if _, err := m.store.Intact(ctx, archive); err != nil {
				return err
			}
		}
	}
	if err := m.needs(t).Check(m.store, t.Undo); err != nil {
		return err
	}
	return m.driver.Consistent(ctx, moves)
}

// possible says whether a change has the archive that it needs.
func possible(c host.PackageChange) bool { return c.After.Version == "" || c.After.Archive != "" }

func (m *manager) needs(t host.Transaction) *driver.Needs {
	sizes := func(r host.Release) store.Sizes {
		a, _ := m.store.Archive(r.Archive) // A side with no archive counts as empty.
		return a.Sizes
	}
	var needs driver.Needs
	for _, c := range driver.Filter(t.Changes, driver.Moves) {
		needs.Add(c.Name, sizes(c.Before), sizes(c.After))
	}
	return &needs
}

// reserve sets room aside for a transaction's rollback.
func (m *manager) reserve(t host.Transaction) error {
	if !slices.ContainsFunc(t.Changes, driver.Moves) {
		return nil
	}
	needs := m.needs(t)
	if err := needs.Check(m.store, false); err != nil {
		return err
	}
	if err := m.store.Reserve(needs.Ballast()); err != nil {
		return fmt.Errorf("reserving room for a rollback in %s: %w", m.store, err)
	}
	return nil
}

func (m *manager) Check(ctx context.Context, t host.Transaction) error {
	if len(t.Changes) == 0 {
		return nil
	}
	if running, err := job.Running(ctx); err != nil {
		return err
	} else if running {
		return errors.New("the package manager is still at work, in " + job.Unit)
	}
	db, err := m.database(ctx)
	if err != nil {
		return err
	}
	if differences := differences(db, t, true); differences != nil {
		return errors.New(text.Some(differences, 5, "; "))
	}
	if err := db.Whole(); err != nil {
		return err
	}
	s, err := m.load(t)
	if err != nil {
		return err
	}
	for _, c := range t.Changes {
		if s.Stages[c.Name].open() || db.Latest(c.Name).Triggered {
			return fmt.Errorf("the change of %s was not finished", c.Name)
		}
	}
	return nil
}

// differences says how a database differs from a transaction's After.
func differences(db driver.Database, t host.Transaction, marks bool) (all []string) {
	for _, c := range t.Changes {
		now, _ := db.Find(c.Name, c.After.Version)
		switch made := db.Made(c); {
		case !made && c.After.Version == "":
			all = append(all, db.Describe(c.Name)+", and should not be installed")
		case !made && driver.Moves(c) && !possible(c):
			all = append(all, fmt.Sprintf("%s, and no archive of %s could be had", db.Describe(c.Name), c.After.Version))
		case !made:
			all = append(all, fmt.Sprintf("%s, and should be at %s", db.Describe(c.Name), c.After.Version))
		case marks && now.Automatic && !c.After.Automatic:
			all = append(all, c.Name+" is marked as automatic, and should be manual")
		case marks && !now.Automatic && c.After.Automatic:
			all = append(all, c.Name+" is marked as manual, and should be automatic")
		}
	}
	return all
}
