package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// mirrorFile has a line for each package on offer. Without that file, every package is on offer, in any version.
const mirrorFile = stateDir + "/mirror"

// listing is a line of mirrorFile or of packagesFile: a name, a version, and any of these words.
//
//	security    the version is a security upgrade
//	fails       its installation fails
//	needs=NAME  it depends on another package
//	file=PATH   it ships a file
//	held, auto  how it is marked, once it is installed
type listing []string

func (l listing) name() string    { return l[0] }
func (l listing) version() string { return l[1] }

func (l listing) is(word string) bool { return l != nil && slices.Contains(l[2:], word) }

func (l listing) values(key string) (all []string) {
	for _, word := range l {
		if value, ok := strings.CutPrefix(word, key+"="); ok {
			all = append(all, value)
		}
	}
	return all
}

// release has the whole line for its archive, so that a rollback needs no mirror.
func (l listing) release() host.Release {
	if l == nil {
		return host.Release{}
	}
	return host.Release{Version: l.version(), Automatic: l.is("auto"), Archive: strings.Join(l.marked(false), " ")}
}

func (l listing) marked(automatic bool) listing {
	l = slices.DeleteFunc(slices.Clone(l), func(word string) bool { return word == "auto" })
	if automatic {
		l = append(l, "auto")
	}
	return l
}

func (s sandbox) listings(file string) (all []listing, err error) {
	text, err := s.read(file)
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) >= 2 {
			all = append(all, words)
		}
	}
	return all, err
}

var digits = regexp.MustCompile(`\d+`)

func compareVersions(a, b string) int {
	pad := func(number string) string { return fmt.Sprintf("%020s", number) }
	return cmp.Compare(digits.ReplaceAllStringFunc(a, pad), digits.ReplaceAllStringFunc(b, pad))
}

// resolution is the packages as a request will leave them.
type resolution struct {
	host.PackageRequest
	after map[string]listing
	// mirror is ordered by version. Open means that there is no such file.
	mirror []listing
	open   bool
}

func (p packages) resolution(request host.PackageRequest) (*resolution, error) {
	installed, err1 := p.installed()
	mirror, err2 := p.listings(mirrorFile)
	info, err3 := p.files.Stat(mirrorFile)
	slices.SortStableFunc(mirror, func(a, b listing) int { return compareVersions(a.version(), b.version()) })
	return &resolution{request, installed, mirror, info.Kind == host.Absent}, errors.Join(err1, err2, err3)
}

// offer returns a version of a package, or with none given the latest. It is nil if there is no such thing.
func (r *resolution) offer(name, version string) listing {
	if r.open {
		return listing{name, cmp.Or(version, "1.0")}
	}
	for _, l := range slices.Backward(r.mirror) {
		if l.name() == name && cmp.Or(version, l.version()) == l.version() {
			return l
		}
	}
	return nil
}

// upgrade returns the latest version of an installed package, if that is a later one.
func (r *resolution) upgrade(name string) listing {
	if latest := r.offer(name, ""); !r.open && latest != nil && compareVersions(latest.version(), r.after[name].version()) > 0 {
		return latest
	}
	return nil
}

func (r *resolution) install(name, version string, automatic bool) error {
	now := r.after[name]
	if now != nil && cmp.Or(version, now.version()) == now.version() {
		return nil
	}
	version = cmp.Or(version, r.Proven[name])
	offer := r.offer(name, version)
	switch {
	case r.offer(name, "") == nil:
		return fmt.Errorf("no repository has the package %s", name)
	case offer == nil:
		return fmt.Errorf("no repository has version %s of %s", version, name)
	case now.is("held"):
		return fmt.Errorf("%s is held at version %s", name, now.version())
	}
	r.after[name] = offer.marked(now == nil && automatic || now.is("auto"))
	for _, needed := range offer.values("needs") {
		if err := r.install(needed, "", true); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolution) patch(name string) error {
	now, latest := r.after[name], r.upgrade(name)
	chosen := len(r.Upgrade.Only) == 0 || slices.Contains(r.Upgrade.Only, name)
	if latest == nil || !chosen || now.is("held") || r.Install[name] != "" || r.Upgrade.Security && !latest.is("security") {
		return nil
	}
	if version := cmp.Or(r.Proven[name], latest.version()); compareVersions(version, now.version()) > 0 {
		return r.install(name, version, false)
	}
	return nil
}

// neededBy returns a package that stays and needs another, or "".
func (r *resolution) neededBy(name string) string {
	for _, other := range slices.Sorted(maps.Keys(r.after)) {
		if slices.Contains(r.after[other].values("needs"), name) {
			return other
		}
	}
	return ""
}

func (r *resolution) removeUnwanted() error {
	for _, name := range r.Remove {
		delete(r.after, name)
	}
	for range r.Own { // Each round may leave another one unneeded.
		for _, name := range r.Own {
			switch _, named := r.Install[name]; {
			case r.after[name] == nil:
			case named || r.neededBy(name) != "":
				r.after[name] = r.after[name].marked(!named)
			default:
				delete(r.after, name)
			}
		}
	}
	for _, name := range r.Remove {
		if other := r.neededBy(name); other != "" {
			return fmt.Errorf("%s cannot be removed, because %s needs it", name, other)
		}
	}
	return nil
}

func (p packages) Resolve(_ context.Context, request host.PackageRequest, _ host.Tree) (t host.Transaction, err error) {
	r, err := p.resolution(request)
	before := maps.Clone(r.after)
	for name, was := range r.Restore {
		r.after[name] = listing(strings.Fields(was.Archive)).marked(was.Automatic)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Install)) {
		fresh := before[name] == nil && r.Restore[name].Version == ""
		if err = errors.Join(err, r.install(name, r.Install[name], false)); fresh && r.after[name] != nil {
			r.after[name] = r.after[name].marked(false)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if r.Upgrade != nil {
			err = errors.Join(err, r.patch(name))
		}
	}
	err = errors.Join(err, r.removeUnwanted())
	all := maps.Clone(before)
	maps.Copy(all, r.after)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if c := (host.PackageChange{Name: name, Before: before[name].release(), After: r.after[name].release()}); c.Before != c.After {
			t.Changes = append(t.Changes, c)
		}
	}
	return t, err
}

func (p packages) Waiting(context.Context, bool) (waiting []host.WaitingUpgrade, err error) {
	r, err := p.resolution(host.PackageRequest{})
	for _, name := range slices.Sorted(maps.Keys(r.after)) {
		if latest := r.upgrade(name); latest != nil {
			waiting = append(waiting, host.WaitingUpgrade{Name: name, Version: latest.version(), Security: latest.is("security")})
		}
	}
	return waiting, err
}
