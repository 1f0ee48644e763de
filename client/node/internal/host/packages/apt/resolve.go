package apt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
)

// resolution takes a copy of the machine's state through a request, stage by stage.
type resolution struct {
	*session
	driver.Request
	tree          host.Tree
	before, after status
	// offered has what the repositories have of the packages that the request names.
	offered map[string]policy
	// limits are the pins that hold packages to their pinned and proven versions.
	limits []pin
	// stored has the archives that restored packages come from.
	stored map[string]store.Archive
}

// Resolve implements driver.Driver.
func (d *Driver) Resolve(ctx context.Context, request driver.Request, tree host.Tree, fetch bool) ([]host.PackageChange, error) {
	now, err := d.readStatus()
	if err != nil {
		return nil, err
	}
	r := &resolution{Request: request, tree: tree, before: now.whole(), after: now.whole(), stored: map[string]store.Archive{}}
	if r.session, err = d.offline(); err != nil {
		return nil, err
	}
	defer func() { r.close() }()
	if _, err := r.simulate(ctx, r.before, "check"); err != nil && r.CanWait() {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fmt.Errorf("the package database is not whole; repair it with `apt-get -f install`: %w", err)
	}
	for _, stage := range []func(context.Context) error{r.install, r.upgrade, r.restore, r.drop} {
		if err := stage(ctx); err != nil {
			return nil, err
		}
	}
	changes := difference(r.before, r.after)
	if changes == nil {
		return nil, nil
	}
	if err := r.room(ctx, changes); err != nil || !fetch {
		return changes, err
	}
	return changes, r.fetch(ctx, changes)
}

func difference(before, after status) (changes []host.PackageChange) {
	both := maps.Clone(before)
	maps.Copy(both, after)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		c := host.PackageChange{Name: name}
		if c.Before.Version, c.After.Version = before[name].get("Version"), after[name].get("Version"); driver.Moves(c) {
			c.After.Automatic = c.Before.Version == ""
			changes = append(changes, c)
		}
	}
	return changes
}

// connect gives the resolution the repositories' indexes.
func (r *resolution) connect(ctx context.Context) error {
	if r.online {
		return nil
	}
	s, err := r.open(ctx, r.tree, r.store.Path("lists"))
	if err != nil {
		return err
	}
	r.close()
	r.session = s
	if err := s.update(ctx, false); err != nil {
		return err
	}
	r.offered, err = r.policies(ctx, r.before, slices.Concat(r.Missing, r.Returning, slices.Collect(maps.Keys(r.Proven))), nil)
	// apt takes only candidates for dependencies. A pin may hold an installed package back, but never drives it on.
	for _, name := range slices.Sorted(maps.Keys(r.Proven)) {
		p, limit := r.offered[name], r.Limit(name, pkgversion.Debian)
		if slices.Contains(p.versions(), limit) && limit != p.installed && (p.installed == "" || pkgversion.Debian(limit, p.candidate) < 0) {
			r.limits = append(r.limits, pin{r.full(name), limit, preferred})
		}
	}
	return err
}

// install makes the changes that the request names.
func (r *resolution) install(ctx context.Context) (err error) {
	var args []string
	if r.Missing != nil {
		if args, err = r.wanted(ctx); err != nil {
			return err
		}
	}
	for _, name := range r.Present {
		if err := r.Allows(driver.Removal{Name: name, Vital: vital(r.before[name])}); err != nil {
			return err
		}
		args = append(args, r.full(name)+"-")
	}
	if args == nil {
		return nil
	}
	after, err := r.try(ctx, r.after, args)
	if err != nil {
		// apt does not say that a hold is in its way. With the holds lifted, it would move the package.
		steps, _ := r.simulate(ctx, r.after.released(), append([]string{"install"}, args...)...)
		for _, s := range steps {
			if r.DB.Latest(s.name).Held {
				return r.HeldError(s.name)
			}
		}
		return err
	}
	r.after = after
	return nil
}

// wanted returns apt's arguments for the packages that are missing, each with an exact version.
func (r *resolution) wanted(ctx context.Context) (args []string, err error) {
	if err := r.connect(ctx); err != nil {
		return nil, err
	}
	for _, name := range r.Missing {
		version, offered := cmp.Or(r.Limit(name, pkgversion.Debian), r.offered[name].candidate), r.offered[name].versions()
		if !slices.Contains(offered, version) {
			return nil, r.Lacking(name, offered)
		}
		args = append(args, r.spec(name, version))
		if version != r.offered[name].candidate {
			if err := r.pinSiblings(ctx, name, version); err != nil {
				return nil, err
			}
		}
	}
	return args, nil
}

// pinSiblings lets apt find what a version other than the candidate needs: the other packages of its source, and those that it
// needs in an exact version.
func (r *resolution) pinSiblings(ctx context.Context, name, version string) error {
	priority := preferred
	if r.Install[name] != "" {
		priority = forced
	}
	add := func(packages, version string) bool {
		known := slices.ContainsFunc(r.limits, func(p pin) bool { return p.packages == packages })
		if !known {
			r.limits = append(r.limits, pin{packages, version, priority})
		}
		return !known
	}
	for specs := []string{r.spec(name, version)}; specs != nil; {
		// A version that the repositories lack is left for apt's solver to report.
		shown, _ := r.show(ctx, specs)
		specs = nil
		for _, name := range slices.Sorted(maps.Keys(shown)) {
			p := shown[name]
			source, _, _ := strings.Cut(p.get("Source"), " ")
			add("src:"+cmp.Or(source, p.get("Package")), p.get("Version"))
			for _, needed := range parseRelations(p.get("Depends") + "," + p.get("Pre-Depends")) {
				exact := needed.operator == "=" && pkgname.Check(needed.name) == nil && pkgname.CheckVersion(needed.version) == nil
				if exact && add(r.full(needed.name), needed.version) {
					specs = append(specs, r.spec(needed.name, needed.version))
				}
			}
		}
	}
	return ctx.Err()
}

// try returns the state that `apt-get install` leads to, within the limits, or says why that may not be.
func (r *resolution) try(ctx context.Context, from status, args []string) (status, error) {
	for {
		if err := r.pin(r.limits); err != nil {
			return nil, err
		}
		steps, err := r.simulate(ctx, from, append([]string{"install"}, args...)...)
		if err != nil {
			return nil, err
		}
		after, err := r.follow(ctx, from, steps)
		if err != nil {
			return nil, err
		}
		changes := difference(from, after)
		if limited, err := r.limit(ctx, changes); err != nil {
			return nil, err
		} else if !limited {
			if err := r.allowed(from, after, changes); err != nil {
				return nil, driver.Refusal{Reason: err}
			}
			return after, nil
		}
	}
}

// follow returns the state after some steps.
func (r *resolution) follow(ctx context.Context, from status, steps []step) (status, error) {
	after := maps.Clone(from)
	var specs []string
	for _, s := range steps {
		switch a := r.stored[s.name]; {
		case s.action == "Remv":
			delete(after, s.name)
		case s.action == "Inst" && a.Version == s.version:
			after[s.name] = parseStanza(a.Control).with("Status", "install ok installed")
		case s.action == "Inst":
			specs = append(specs, r.spec(s.name, s.version))
		}
	}
	shown, err := r.show(ctx, specs)
	if err == nil && len(shown) != len(specs) {
		err = errors.New("apt-cache does not describe all the packages that apt-get chose")
	}
	maps.Copy(after, shown.released())
	return after, err
}

// limit pins the packages that would get another version than they may, and says whether there were any.
func (r *resolution) limit(ctx context.Context, changes []host.PackageChange) (limited bool, err error) {
	var names []string
	for _, c := range changes {
		if r.Exceeds(c, pkgversion.Debian) && r.stored[c.Name].Version != c.After.Version {
			names = append(names, c.Name)
		}
	}
	policies, err := r.policies(ctx, r.before, names, nil)
	if err != nil {
		return false, err
	}
	for _, name := range names {
		limit, offered := pin{r.full(name), r.Limit(name, pkgversion.Debian), preferred}, policies[name].versions()
		switch {
		case slices.Contains(r.limits, limit):
			err = driver.Refusal{Reason: driver.LimitError(name, limit.version)}
		case slices.Contains(offered, limit.version) || r.DB.Has(name, limit.version):
			r.limits, limited = slices.Insert(r.limits, 0, limit), true
		default:
			err = r.Lacking(name, offered)
		}
	}
	// What is wrong with the others may go away once these are pinned.
	if limited {
		return true, nil
	}
	return false, err
}

func (r *resolution) allowed(from, after status, changes []host.PackageChange) error {
	for _, c := range changes {
		if err := r.Permits(c, pkgversion.Debian); err != nil {
			return err
		}
		if c.After.Version != "" {
			continue
		}
		replaced := slices.ContainsFunc(changes, func(other host.PackageChange) bool {
			return other.After.Version != "" && after[other.Name].displaces(from[c.Name])
		})
		if err := r.Allows(driver.Removal{Name: c.Name, Vital: vital(from[c.Name]), Replaced: replaced}); err != nil {
			return err
		}
	}
	return nil
}

func vital(p stanza) bool {
	running, _ := disk.ReadText("/proc/sys/kernel/osrelease") // Without it, no name matches.
	name := strings.TrimSuffix(p.get("Package"), "-unsigned")
	return p.get("Essential") == "yes" || p.get("Protected") == "yes" || p.get("Important") == "yes" || name == "apt" ||
		strings.HasPrefix(name, "linux-") && !strings.Contains(name, "headers") && strings.HasSuffix(name, "-"+strings.TrimSpace(running))
}

// upgrade takes the upgrades that a patch selects, but for those that need a hold lifted or a package removed.
func (r *resolution) upgrade(ctx context.Context) error {
	if r.Upgrade == nil {
		return nil
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	waiting, err := r.upgrades(ctx, r.after)
	if err != nil {
		return err
	}
	waiting = driver.Filter(waiting, func(u host.WaitingUpgrade) bool {
		now := r.after[u.Name].get("Version")
		return r.Selects(u) && r.DB.Has(u.Name, now) && r.Limit(u.Name, pkgversion.Debian) != now
	})
	for i, u := range waiting {
		if limit := r.Limit(u.Name, pkgversion.Debian); limit != "" {
			if offered := r.offered[u.Name].versions(); !slices.Contains(offered, limit) {
				return r.Lacking(u.Name, offered)
			}
			waiting[i].Version = limit
		}
	}
	from := r.after
	return driver.Take(waiting, func(u host.WaitingUpgrade) string { return u.Name }, func(some []host.WaitingUpgrade) error {
		var args []string
		for _, u := range some {
			args = append(args, r.spec(u.Name, u.Version))
		}
		after, err := r.try(ctx, from, args)
		if err == nil {
			r.after = after
		}
		return err
	})
}

// restore brings back what Lockstep removed, unless that would remove a package which stays.
func (r *resolution) restore(ctx context.Context) error {
	args := map[string]string{}
	var lost []string
	for _, name := range driver.Filter(r.Returning, func(name string) bool { return r.after[name] == nil }) {
		if a, err := r.store.Intact(ctx, r.Restore[name].Archive); err == nil {
			r.stored[name], args[name] = a, r.store.File(a)
		} else {
			lost = append(lost, name)
		}
	}
	if lost != nil {
		if err := r.connect(ctx); err != nil {
			return err
		}
		for _, name := range lost {
			version, offered := r.Restore[name].Version, r.offered[name].versions()
			if limit := r.Limit(name, pkgversion.Debian); limit != "" {
				version = limit
			} else if !slices.Contains(offered, version) {
				version = r.offered[name].candidate
			}
			if !slices.Contains(offered, version) {
				return fmt.Errorf("%s cannot be put back: its archive is lost, and %w", name, r.Lacking(name, offered))
			}
			args[name] = r.spec(name, version)
		}
	}
	from := r.after
	return driver.Take(slices.Sorted(maps.Keys(args)), func(name string) string { return name }, func(names []string) error {
		chosen := []string{"--no-install-recommends"}
		for _, name := range names {
			chosen = append(chosen, args[name])
		}
		after, err := r.try(ctx, from, chosen)
		if refusal, _ := errors.AsType[driver.Refusal](err); refusal.Unmet && !r.online {
			// What the packages need may have gone since they did.
			if err = r.connect(ctx); err == nil {
				after, err = r.try(ctx, from, chosen)
			}
		}
		if err != nil {
			return err
		}
		for name := range from {
			if after[name] == nil && !slices.Contains(r.Dropped, name) {
				return driver.Refusal{Reason: fmt.Errorf("%s stays", name)}
			}
		}
		r.after = after
		return nil
	})
}

// drop removes Lockstep's own packages that nothing needs, by apt's autoremove on a state in which only they are automatic.
func (r *resolution) drop(ctx context.Context) error {
	marks, from := status{}, status{}
	for name, p := range r.after {
		_, install := r.Install[name]
		if slices.Contains(r.Dropped, name) && !vital(p) && name != "lockstep-node" {
			marks[name] = r.mark(name)
		} else if !install && r.DB.Has(name, p.get("Version")) {
			// It was there without Lockstep's packages, so its recommending one is no need of it.
			p = p.without("Recommends")
		}
		from[name] = p.without("Suggests", "Priority")
	}
	if len(marks) == 0 {
		return nil
	}
	s, err := r.offline()
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.write("marks", marks.String()); err != nil {
		return err
	}
	steps, err := s.simulate(ctx, from, "autoremove", "-o", "APT::Protect-Kernels=false")
	for _, step := range steps {
		if step.action == "Remv" && marks[step.name] != nil {
			delete(r.after, step.name)
		}
	}
	return err
}
