package driver

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// Request is a request whose names are valid, and spelled as the database spells them.
type Request struct {
	host.PackageRequest
	DB Database
	// Missing are the packages to install that the machine lacks, or has in another version.
	Missing []string
	// Present are the packages to remove that the machine has.
	Present []string
	// Dropped are Lockstep's own packages that may go.
	Dropped []string
	// Returning are the packages to restore that the machine lacks.
	Returning []string
}

// NewRequest checks a request, and compares it with the database. A name may end in one of the machine's own architectures.
func NewRequest(asked host.PackageRequest, db Database, architectures ...string) (Request, error) {
	s := speller{architectures: architectures}
	r := Request{DB: db, PackageRequest: host.PackageRequest{
		Install: s.versions(asked.Install), Proven: s.versions(asked.Proven), Remove: s.names(asked.Remove), Own: s.names(asked.Own),
		Restore: map[string]host.Release{}, AllowIrreversible: asked.AllowIrreversible, Secret: asked.Secret,
	}}
	maps.DeleteFunc(r.Proven, func(_, version string) bool { return version == "" })
	if asked.Upgrade != nil {
		r.Upgrade = &host.Upgrade{Security: asked.Upgrade.Security, Only: s.names(asked.Upgrade.Only)}
	}
	for name, release := range asked.Restore {
		s.version(release.Version)
		r.Restore[s.name(name)] = release
	}
	if s.err != nil {
		return r, s.err
	}
	for _, name := range slices.Sorted(maps.Keys(r.Install)) {
		if slices.Contains(r.Remove, name) {
			return r, fmt.Errorf("%s is both to be installed and to be removed", name)
		}
		if !db.Has(name, r.Install[name]) {
			r.Missing = append(r.Missing, name)
		}
	}
	r.Present = Filter(r.Remove, func(name string) bool { return db[name] != nil })
	r.Dropped = Filter(r.Own, func(name string) bool { return db[name] != nil && !r.Named(name) && !db.Latest(name).Held })
	r.Returning = Filter(slices.Sorted(maps.Keys(r.Restore)), func(name string) bool { return db[name] == nil && !r.Named(name) })
	for _, name := range slices.Concat(r.Missing, r.Present) {
		if db.Latest(name).Held {
			return r, r.HeldError(name)
		}
	}
	return r, nil
}

// Filter returns a new slice with the items that pass a test.
func Filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

type speller struct {
	architectures []string
	err           error
}

func (s *speller) name(name string) string {
	s.err = errors.Join(s.err, pkgname.Check(name))
	if short, architecture, _ := strings.Cut(name, ":"); slices.Contains(s.architectures, architecture) {
		return short
	}
	return name
}

func (s *speller) version(version string) string {
	if version != "" {
		s.err = errors.Join(s.err, pkgname.CheckVersion(version))
	}
	return version
}

func (s *speller) names(names []string) (spelled []string) {
	for _, name := range names {
		spelled = append(spelled, s.name(name))
	}
	slices.Sort(spelled)
	return slices.Compact(spelled)
}

func (s *speller) versions(versions map[string]string) map[string]string {
	spelled := map[string]string{}
	for name, version := range versions {
		spelled[s.name(name)] = s.version(version)
	}
	return spelled
}

// Named says whether the request installs or removes a package by name.
func (r Request) Named(name string) bool {
	_, install := r.Install[name]
	return install || slices.Contains(r.Remove, name)
}

// Online says whether the request needs the repositories.
func (r Request) Online() bool { return r.Missing != nil || r.Upgrade != nil }

// MarksOnly says whether the request can change nothing but marks.
func (r Request) MarksOnly() bool {
	return !r.Online() && r.Present == nil && r.Dropped == nil && r.Returning == nil
}

// CanWait says whether the request can at most remove dependencies that are no longer needed. A database that is not whole then
// need not hold up the rest of an update.
func (r Request) CanWait() bool {
	r.Dropped = Filter(r.Dropped, func(name string) bool { return !r.DB.Latest(name).Automatic })
	return r.MarksOnly()
}

// Selects says whether a patch takes an upgrade.
func (r Request) Selects(u host.WaitingUpgrade) bool {
	return r.Upgrade != nil && (u.Security || !r.Upgrade.Security) && (r.Upgrade.Only == nil || slices.Contains(r.Upgrade.Only, u.Name)) &&
		!r.DB.Latest(u.Name).Held && r.Install[u.Name] == "" && !slices.Contains(r.Remove, u.Name)
}

// Limit returns the only version that a package may get, if there is one. That may be the version which it has.
func (r Request) Limit(name string, compare func(a, b string) int) string {
	if pinned := r.Install[name]; pinned != "" {
		return pinned
	}
	proven, now := r.Proven[name], r.DB.Latest(name).Version
	if proven != "" && now != "" && compare(now, proven) >= 0 {
		return now
	}
	return proven
}

// Exceeds says whether a change gives a package a version that it may not get. A pin may take a package's siblings down with it.
func (r Request) Exceeds(c host.PackageChange, compare func(a, b string) int) bool {
	limit := r.Limit(c.Name, compare)
	if c.After.Version == "" || limit == "" || c.After.Version == limit {
		return false
	}
	return r.Install[c.Name] != "" || c.Before.Version == "" || compare(c.After.Version, c.Before.Version) > 0
}

// Permits says why a solver may not make a change. Removals have rules of their own, in Allows.
func (r Request) Permits(c host.PackageChange, compare func(a, b string) int) error {
	pinned := slices.ContainsFunc(r.Missing, func(name string) bool { return r.Install[name] != "" })
	switch {
	case r.DB.Latest(c.Name).Held:
		return r.HeldError(c.Name)
	case c.After.Version == "":
	case slices.Contains(r.Remove, c.Name):
		return fmt.Errorf("%s is to be removed, but the change would install it", c.Name)
	case c.Before.Version != "" && compare(c.After.Version, c.Before.Version) < 0 && !pinned:
		return fmt.Errorf("the change would downgrade %s to %s, which only a pinned version may do", c.Name, c.After.Version)
	}
	return nil
}

// Marked gives resolved changes their marks, and adds those of Lockstep's own packages that stay.
func (r Request) Marked(changes []host.PackageChange) []host.PackageChange {
	for _, name := range r.Own {
		changed := slices.ContainsFunc(changes, func(c host.PackageChange) bool { return c.Name == name })
		if now := r.DB.Latest(name); now.Version != "" && now.Unfinished == "" && !changed {
			changes = append(changes, host.PackageChange{Name: name, Before: now.Release, After: now.Release})
		}
	}
	for i := range changes {
		c := &changes[i]
		before, _ := r.DB.Find(c.Name, c.Before.Version)
		_, install := r.Install[c.Name]
		c.Before.Automatic = before.Automatic
		switch {
		case c.After.Version == "":
		case install && (r.DB[c.Name] == nil || slices.Contains(r.Own, c.Name)):
			c.After.Automatic = false
		case slices.Contains(r.Dropped, c.Name):
			c.After.Automatic = true
		case slices.Contains(r.Returning, c.Name):
			c.After.Automatic = r.Restore[c.Name].Automatic
		case r.DB[c.Name] != nil:
			c.After.Automatic = r.DB.Latest(c.Name).Automatic
		}
	}
	return Filter(changes, func(c host.PackageChange) bool { return c.Before != c.After })
}

// HeldError says that a hold stands in the way.
func (r Request) HeldError(name string) error {
	return fmt.Errorf("%s is held at %s on this machine, and the change needs to move it; lift the hold, or leave the package as it is",
		name, r.DB.Latest(name).Version)
}

// LimitError says that a pinned or proven version stands in the way.
func LimitError(name, limit string) error {
	return fmt.Errorf("the change needs another version of %s than %s, to which it is limited", name, limit)
}

// Lacking says that the repositories do not have what is wanted of a package.
func (r Request) Lacking(name string, offered []string) error {
	switch {
	case len(offered) == 0 && r.DB[name] == nil:
		return fmt.Errorf("there is no such package as %s in this machine's repositories", name)
	case len(offered) == 0:
		offered = []string{"none"}
	}
	has := text.Some(offered, 5, ", ")
	if pinned := r.Install[name]; pinned != "" {
		return fmt.Errorf("this machine's repositories lack version %s of %s; they have %s", pinned, name, has)
	}
	return fmt.Errorf("this machine's repositories lack version %s of %s, which other nodes were given; they have %s", r.Proven[name], name, has)
}

// Removal is what a driver knows of a package that its solver would remove.
type Removal struct {
	Name string
	// Vital means that it is essential or protected, or the kernel that runs.
	Vital bool
	// Replaced means that a new package conflicts with it, or obsoletes it.
	Replaced bool
}

// Allows says why a package may not be removed.
func (r Request) Allows(removal Removal) error {
	name := removal.Name
	_, install := r.Install[name]
	switch {
	case removal.Vital || name == "lockstep-node":
		return fmt.Errorf("the change would remove %s, which this machine cannot do without", name)
	case r.DB.Latest(name).Held:
		return r.HeldError(name)
	case install:
		return fmt.Errorf("the change would remove %s, which is to be installed", name)
	case removal.Replaced || slices.Contains(r.Remove, name) || slices.Contains(r.Dropped, name):
		return nil
	}
	return fmt.Errorf("the change would also remove %s, which needs a package that goes; name it for removal too, or keep what it needs", name)
}

// Moves says whether a change is more than one of the mark.
func Moves(c host.PackageChange) bool { return c.Before.Version != c.After.Version }
