package resource

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// Installed has the installed versions of each package.
type Installed map[string][]host.InstalledPackage

// Installed lists the machine's packages.
func (m Machine) Installed(ctx context.Context) (Installed, error) {
	if m.Packages == nil {
		return nil, m.NoPackages
	}
	list, err := m.Packages.Installed(ctx)
	all := make(Installed, len(list))
	for _, p := range list {
		all[p.Name] = append(all[p.Name], p)
	}
	return all, err
}

// Meets says whether a package is as a config wants it. A version may leave out its epoch.
func (i Installed) Meets(name string, w WantedPackage) bool {
	return w.Absent != slices.ContainsFunc(i[name], func(p host.InstalledPackage) bool {
		return w.Version == "" || p.Version == w.Version || strings.HasSuffix(p.Version, ":"+w.Version)
	})
}

func (i Installed) has(name, version string) bool {
	return slices.ContainsFunc(i[name], func(p host.InstalledPackage) bool { return p.Version == version })
}

// after returns the packages as a transaction leaves them.
func (i Installed) after(t host.Transaction) Installed {
	next := maps.Clone(i)
	for _, c := range t.Changes {
		next[c.Name] = slices.DeleteFunc(slices.Clone(next[c.Name]), func(p host.InstalledPackage) bool { return p.Version == c.Before.Version })
		if c.After.Version != "" {
			next[c.Name] = append(next[c.Name], host.InstalledPackage{Name: c.Name, Release: c.After})
		}
	}
	return next
}

// packageWork is what a config asks of the package manager.
type packageWork struct {
	host.PackageRequest
	installed Installed
	// due are the packages that are not yet as the config wants them. Dropped means that it no longer names one that it did.
	due     map[string]WantedPackage
	dropped bool
}

func (w packageWork) configChanges() bool { return len(w.due) > 0 || w.dropped }

// workFor compares the packages with what a config wants of them. As with a path, drift stays unless it is to be repaired.
func workFor(installed Installed, old map[string]ManagedPackage, want map[string]WantedPackage, repair bool) packageWork {
	w := packageWork{installed: installed, due: map[string]WantedPackage{}}
	w.Install, w.Restore = map[string]string{}, map[string]host.Release{}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		wanted, was, now := want[name], old[name], installed[name]
		drifted := was.Want != nil && *was.Want == wanted
		promoted := was.Own && was.Want == nil && !wanted.Absent
		if !installed.Meets(name, wanted) && (repair || !drifted) || promoted {
			w.due[name] = wanted
		}
		switch _, due := w.due[name]; {
		case wanted.Absent && (due || len(now) == 0):
			w.Remove = append(w.Remove, name)
		case due:
			w.Install[name] = wanted.Version
		case len(now) > 0 && wanted.Version != "":
			w.Install[name] = now[len(now)-1].Version
		case len(now) > 0 && !wanted.Absent:
			w.Install[name] = ""
		}
	}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		was := old[name]
		wanted, named := want[name]
		w.dropped = w.dropped || was.Want != nil && !named && (was.Own || was.Removed.Version != "")
		if was.Own && len(installed[name]) > 0 {
			w.Own = append(w.Own, name)
		}
		if was.Removed.Version != "" && len(installed[name]) == 0 && !wanted.Absent && wanted.Version == "" {
			w.Restore[name] = was.Removed
		}
	}
	if !w.configChanges() { // A patch must not tidy up.
		w.Own, w.Restore = nil, nil
	}
	return w
}
