package dnf

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
)

// resolution works a request out. dnf chooses what comes. What goes is chosen here, since dnf 4 cannot take both in one command.
type resolution struct {
	*session
	driver.Request
	now map[string][]installed
	// known has what the repositories offer of the packages that the request names.
	known map[string]offers
	// exclusions keep dnf from the versions that packages may not get, and specs are what it is to install.
	exclusions, specs []string
	// stored has the archives that restored packages come from.
	stored map[string]store.Archive
	solution
}

// Resolve implements driver.Driver.
func (d *Driver) Resolve(ctx context.Context, request driver.Request, tree host.Tree, fetch bool) ([]host.PackageChange, error) {
	s, err := d.open(ctx, tree)
	if err != nil {
		return nil, err
	}
	defer s.close()
	r := &resolution{session: s, Request: request, stored: map[string]store.Archive{}}
	if r.now, err = d.installed(ctx); err != nil {
		return nil, err
	}
	for _, stage := range []func(context.Context) error{r.upgrade, r.install, r.restore, r.remove} {
		if err := stage(ctx); err != nil {
			return nil, err
		}
	}
	changes := r.changes(r.solution)
	if changes == nil {
		return nil, nil
	}
	return changes, r.fetch(ctx, changes, fetch)
}

func (r *resolution) changes(s solution) (changes []host.PackageChange) {
	for _, b := range s.coming {
		c := host.PackageChange{Name: r.nameOf(b), After: host.Release{Version: b.version, Automatic: true}}
		if now := r.DB.Latest(c.Name); !now.SideBySide {
			c.Before.Version = now.Version
		}
		// autoremove must not take the successor of a package that someone chose.
		for old, heir := range s.heirs {
			c.After.Automatic = c.After.Automatic && (heir != b || r.DB.Latest(r.nameOf(old)).Automatic)
		}
		changes = append(changes, c)
	}
	for _, b := range s.going {
		c := host.PackageChange{Name: r.nameOf(b), Before: host.Release{Version: b.version}}
		if !slices.ContainsFunc(changes, func(other host.PackageChange) bool { return other.Name == c.Name && other.Before == c.Before }) {
			changes = append(changes, c)
		}
	}
	return driver.Filter(changes, driver.Moves)
}

// learn connects, and rules out the versions beyond each package's limit.
func (r *resolution) learn(ctx context.Context) (err error) {
	if r.online {
		return nil
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	names := slices.Concat(slices.Collect(maps.Keys(r.Install)), slices.Collect(maps.Keys(r.Proven)), r.Returning, r.Remove, r.held())
	if r.known, err = r.offered(ctx, names); err != nil {
		return err
	}
	for _, name := range names {
		limit := r.Limit(name, pkgversion.RPM)
		// A limit that cannot be had is an error only if the package would change.
		if _, offered := r.known[name].find(limit); offered || limit != "" && r.DB.Has(name, limit) {
			r.exclusions = append(r.exclusions, r.beyond(name, limit)...)
		}
	}
	return nil
}

func (r *resolution) held() []string {
	return driver.Filter(slices.Collect(maps.Keys(r.DB)), func(name string) bool { return r.DB.Latest(name).Held })
}

func (r *resolution) beyond(name, version string) (exclusions []string) {
	for _, o := range r.known[name] {
		if pkgversion.RPM(o.version, version) > 0 && !r.DB.Has(name, o.version) {
			exclusions = append(exclusions, "--exclude="+o.spec())
		}
	}
	return exclusions
}

// upgrade takes the upgrades that a patch selects, but for those that need a hold lifted or a package removed.
func (r *resolution) upgrade(ctx context.Context) error {
	if r.Upgrade == nil {
		return nil
	}
	if err := r.learn(ctx); err != nil {
		return err
	}
	args := append([]string{"upgrade", "--setopt=best=0"}, r.exclusions...)
	for _, name := range slices.Concat(r.held(), r.Present) {
		args = append(args, r.beyond(name, r.DB.Latest(name).Version)...)
	}
	if r.Upgrade.Security || r.Upgrade.Only != nil {
		waiting, err := r.upgrades(ctx, r.DB)
		waiting = driver.Filter(waiting, func(u host.WaitingUpgrade) bool {
			return r.Selects(u) && r.Limit(u.Name, pkgversion.RPM) != r.DB.Latest(u.Name).Version
		})
		if err != nil || waiting == nil {
			return err
		}
		for _, u := range waiting {
			args = append(args, strings.Replace(u.Name, ":", ".", 1))
		}
	}
	solved, err := r.solve(ctx, args...)
	if err != nil {
		return err
	}
	for _, b := range solved.coming {
		if !slices.Contains(r.Missing, r.nameOf(b)) {
			r.specs = append(r.specs, b.spec())
		}
	}
	r.solution = solved
	return nil
}

// install adds the packages that are missing.
func (r *resolution) install(ctx context.Context) error {
	if r.Missing == nil {
		return r.allowed(ctx, r.solution)
	}
	if err := r.learn(ctx); err != nil {
		return err
	}
	for _, name := range r.Missing {
		limit := r.Limit(name, pkgversion.RPM)
		switch o, offered := r.known[name].find(limit); {
		case offered:
			r.specs = append(r.specs, o.spec())
		case limit == "" && r.known[name] != nil:
			r.specs = append(r.specs, strings.Replace(name, ":", ".", 1))
		default:
			return r.Lacking(name, r.known[name].versions())
		}
	}
	solved, err := r.try(ctx, r.specs)
	if refusal, _ := errors.AsType[driver.Refusal](err); refusal.Unmet && r.held() != nil {
		// dnf speaks of a hold only as a filter. Without the holds, it would move the package.
		options, _ := r.unlocked()
		free, _ := r.solve(ctx, slices.Concat([]string{"install", "--allowerasing"}, options, r.specs)...)
		for _, c := range r.changes(free) {
			if r.DB.Latest(c.Name).Held {
				return r.HeldError(c.Name)
			}
		}
	}
	r.solution = solved
	return err
}

func (r *resolution) try(ctx context.Context, specs []string) (solution, error) {
	solved, err := r.solve(ctx, slices.Concat([]string{"install", "--allowerasing"}, r.exclusions, specs)...)
	if err != nil {
		return solved, err
	}
	if err := r.allowed(ctx, solved); err != nil {
		return solved, err
	}
	for _, name := range r.Missing {
		if !slices.ContainsFunc(solved.coming, func(b build) bool { return r.nameOf(b) == name }) {
			return solved, fmt.Errorf("dnf would not install %s, but something else for it; another package may obsolete it", name)
		}
	}
	return solved, nil
}

// allowed says why a solution may not be.
func (r *resolution) allowed(ctx context.Context, s solution) error {
	for _, c := range r.changes(s) {
		if err := r.Permits(c, pkgversion.RPM); err != nil {
			return driver.Refusal{Reason: err}
		}
		if r.Exceeds(c, pkgversion.RPM) && r.stored[c.Name].Version != c.After.Version {
			limit := r.Limit(c.Name, pkgversion.RPM)
			if _, offered := r.known[c.Name].find(limit); offered || r.DB.Has(c.Name, limit) {
				return driver.Refusal{Reason: driver.LimitError(c.Name, limit)}
			}
			return r.Lacking(c.Name, r.known[c.Name].versions())
		}
	}
	var coming relations
	for _, b := range s.going {
		_, replaced := s.heirs[b]
		if !replaced {
			old, err := queryRelations(ctx, false, b.spec())
			if err == nil && coming == nil {
				coming, err = r.comingRelations(ctx, s)
			}
			if err != nil {
				return err
			}
			replaced = coming.conflictsWith(old[b]) || old[b].conflictsWith(coming)
		}
		if err := r.Allows(driver.Removal{Name: r.nameOf(b), Vital: r.vital(ctx, b), Replaced: replaced}); err != nil {
			return driver.Refusal{Reason: err}
		}
	}
	return nil
}

// comingRelations returns those of all that a solution installs.
func (r *resolution) comingRelations(ctx context.Context, s solution) (relations, error) {
	specs, files := r.sources(s)
	all, err := r.relationsOf(ctx, specs)
	if err != nil || files == nil {
		return all, err
	}
	stored, err := queryRelations(ctx, true, append([]string{"-p"}, files...)...)
	for _, some := range stored {
		all.add(some)
	}
	return all, err
}

// sources divides what a solution installs into what comes from the repositories, and files of the store.
func (r *resolution) sources(s solution) (specs, files []string) {
	for _, b := range s.coming {
		if a := r.stored[r.nameOf(b)]; a.Version == b.version {
			files = append(files, r.store.File(a))
		} else {
			specs = append(specs, b.spec())
		}
	}
	return specs, files
}

// restore brings back what Lockstep removed, unless that would remove a package which stays.
func (r *resolution) restore(ctx context.Context) error {
	var specs []string
	for _, name := range r.Returning {
		if slices.ContainsFunc(r.coming, func(b build) bool { return r.nameOf(b) == name }) {
			continue
		}
		if a, err := r.store.Intact(ctx, r.Restore[name].Archive); err == nil {
			r.stored[name], specs = a, append(specs, r.store.File(a))
			continue
		}
		if err := r.learn(ctx); err != nil {
			return err
		}
		if r.known[name] == nil {
			return fmt.Errorf("%s cannot be put back: its archive is lost, and %w", name, r.Lacking(name, nil))
		}
		if o, offered := r.known[name].find(r.Restore[name].Version); offered && r.Proven[name] == "" {
			specs = append(specs, o.spec())
		} else {
			specs = append(specs, strings.Replace(name, ":", ".", 1))
		}
	}
	going := r.going
	return driver.Take(specs, func(spec string) string { return spec }, func(some []string) error {
		solved, err := r.try(ctx, slices.Concat(r.specs, some))
		if refusal, _ := errors.AsType[driver.Refusal](err); refusal.Unmet && !r.online {
			// What the packages need may have gone since they did.
			if err = r.learn(ctx); err == nil {
				solved, err = r.try(ctx, slices.Concat(r.specs, some))
			}
		}
		if err != nil {
			return err
		}
		for _, b := range solved.going {
			if name := r.nameOf(b); !slices.Contains(going, b) && !slices.Contains(r.Dropped, name) && !slices.Contains(r.Present, name) {
				return driver.Refusal{Reason: fmt.Errorf("%s stays", name)}
			}
		}
		r.solution = solved
		return nil
	})
}
