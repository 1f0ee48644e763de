package packages

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
)

// manager implements host.Packages.
type manager struct {
	driver  driver.Driver
	store   store.Store
	release osRelease
	last    atomic.Pointer[reading]
}

// reading is the database as it was at a stamp.
type reading struct {
	stamp     string
	db        driver.Database
	installed []host.InstalledPackage
}

func (m *manager) Name() string { return m.driver.Name() }

func (m *manager) Platform() string {
	version := cmp.Or(m.release["VERSION_ID"], m.release["VERSION_CODENAME"])
	return strings.Join(strings.Fields(cmp.Or(m.release["ID"], "linux")+" "+version+" "+m.driver.Architecture()), " ")
}

func (m *manager) read(ctx context.Context) (*reading, error) {
	stamp := m.driver.Stamp()
	if last := m.last.Load(); last != nil && last.stamp == stamp {
		return last, nil
	}
	db, err := m.driver.Read(ctx, true)
	if err != nil {
		return nil, fmt.Errorf("reading the package database: %w", err)
	}
	r := &reading{stamp: stamp, db: db}
	for _, name := range slices.Sorted(maps.Keys(db)) {
		for _, p := range db[name] {
			if p.Unfinished == "" {
				r.installed = append(r.installed, p.InstalledPackage)
			}
		}
	}
	m.last.Store(r)
	return r, nil
}

func (m *manager) database(ctx context.Context) (driver.Database, error) {
	r, err := m.read(ctx)
	if err != nil {
		return nil, err
	}
	return r.db, nil
}

// Installed keeps to its last answer while the database is locked, since a package that is being upgraded has not gone.
func (m *manager) Installed(ctx context.Context) ([]host.InstalledPackage, error) {
	r := m.last.Load()
	if r != nil && (r.stamp == m.driver.Stamp() || m.driver.Holder() != "") {
		return slices.Clone(r.installed), nil
	}
	running, err := job.Running(ctx)
	if err == nil && (r == nil || !running) {
		r, err = m.read(ctx)
	}
	if err != nil {
		return nil, err
	}
	return slices.Clone(r.installed), nil
}

// settled returns the database once no job of Lockstep's changes it.
func (m *manager) settled(ctx context.Context) (driver.Database, error) {
	if err := job.Wait(ctx); err != nil {
		return nil, err
	}
	return m.database(ctx)
}

func (m *manager) Waiting(ctx context.Context, refresh bool) ([]host.WaitingUpgrade, error) {
	db, err := m.settled(ctx)
	if err != nil {
		return nil, err
	}
	waiting, err := m.driver.Waiting(ctx, db, refresh)
	slices.SortFunc(waiting, func(a, b host.WaitingUpgrade) int { return cmp.Compare(a.Name, b.Name) })
	return waiting, err
}

func (m *manager) Updaters(ctx context.Context) ([]host.Updater, error) {
	return m.driver.Updaters(ctx)
}

func (m *manager) Resolve(ctx context.Context, request host.PackageRequest, tree host.Tree) (host.Transaction, error) {
	return m.resolve(ctx, request, tree, false)
}

func (m *manager) Fetch(ctx context.Context, request host.PackageRequest, tree host.Tree) (host.Transaction, error) {
	unlock, err := m.store.LockArchives(ctx)
	if err != nil {
		return host.Transaction{}, err
	}
	defer unlock()
	t, err := m.resolve(ctx, request, tree, true)
	if err != nil || len(t.Changes) == 0 {
		return t, err
	}
	t.Saved, t.Secret = rand.Text(), request.Secret
	return t, m.reserve(t)
}

func (m *manager) resolve(ctx context.Context, asked host.PackageRequest, tree host.Tree, fetch bool) (t host.Transaction, err error) {
	db, err := m.settled(ctx)
	if err != nil {
		return t, err
	}
	r, err := driver.NewRequest(asked, db, m.driver.Architecture(), "all", "noarch")
	if err != nil {
		return t, err
	}
	var changes []host.PackageChange
	switch unusable := m.usable(db); {
	case r.MarksOnly() || unusable != nil && r.CanWait():
	case unusable != nil:
		return t, unusable
	default:
		if changes, err = m.driver.Resolve(ctx, r, tree, fetch); err != nil {
			return t, cmp.Or(ctx.Err(), err)
		}
	}
	t.Changes = r.Marked(changes)
	slices.SortFunc(t.Changes, func(a, b host.PackageChange) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Before.Version, b.Before.Version), cmp.Compare(a.After.Version, b.After.Version))
	})
	return t, ctx.Err()
}

// usable says why nothing can be built on a database.
func (m *manager) usable(db driver.Database) error {
	err := db.Whole()
	if err == nil {
		return nil
	}
	if locked := m.unlocked(); locked != nil {
		return locked
	}
	repair := "`dnf check` shows what to repair"
	if m.Name() == "apt" {
		repair = "repair it with `dpkg --configure -a` and `apt-get -f install`"
	}
	return fmt.Errorf("%w; %s", err, repair)
}

func (m *manager) unlocked() error {
	if holder := m.driver.Holder(); holder != "" {
		return fmt.Errorf("%s holds the lock on the package database", holder)
	}
	return nil
}

func (m *manager) Contents(_ context.Context, name string, r host.Release) ([]string, error) {
	if r.Archive == "" {
		return nil, nil
	}
	a, err := m.store.Archive(r.Archive)
	if err != nil {
		return nil, fmt.Errorf("listing the files of %s: %w", name, err)
	}
	return a.Paths, nil
}

func (*manager) Wait(ctx context.Context) error { return job.Wait(ctx) }

func (m *manager) Abort(ctx context.Context) error {
	if err := job.Abort(ctx); err != nil {
		return err
	}
	return m.driver.Tidy()
}

func (m *manager) Keep(ctx context.Context, transactions []host.Transaction, releases []host.Release) error {
	if _, err := os.Stat(string(m.store)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	unlock, err := m.store.LockArchives(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	db, err := m.settled(ctx)
	if err != nil {
		return err
	}
	var archives, saved []string
	for _, t := range transactions {
		if t.Saved != "" {
			saved = append(saved, t.Saved)
		}
		for _, c := range t.Changes {
			archives = append(archives, c.Before.Archive, c.After.Archive)
		}
	}
	for _, r := range releases {
		archives = append(archives, r.Archive)
	}
	if !m.driver.Rebuilds() {
		for name, versions := range db {
			for _, p := range versions {
				archives = append(archives, m.store.Names(name, p.Version)...)
			}
		}
	}
	return m.store.Keep(archives, saved)
}
