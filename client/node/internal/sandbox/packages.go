package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// packagesFile has a listing for each installed package.
const packagesFile = stateDir + "/packages"

// packages is a package manager whose work ends at once, and which runs no script.
type packages struct{ sandbox }

func (packages) Name() string                { return "sandbox" }
func (packages) Platform() string            { return "sandbox" }
func (packages) Wait(context.Context) error  { return nil }
func (packages) Abort(context.Context) error { return nil }

func (packages) Keep(context.Context, []host.Transaction, []host.Release) error { return nil }

// Unedited has none, since the sandbox's packages overwrite all their files.
func (packages) Unedited(context.Context, map[string][]byte) ([]string, error) { return nil, nil }

func (p packages) installed() (map[string]listing, error) {
	all, err := p.listings(packagesFile)
	byName := map[string]listing{}
	for _, l := range all {
		byName[l.name()] = l
	}
	return byName, err
}

func (p packages) Installed(context.Context) (all []host.InstalledPackage, err error) {
	installed, err := p.installed()
	for _, name := range slices.Sorted(maps.Keys(installed)) {
		l := installed[name]
		all = append(all, host.InstalledPackage{Name: name, Release: host.Release{Version: l.version(), Automatic: l.is("auto")}, Held: l.is("held")})
	}
	return all, err
}

// Updaters has unattended-upgrades if a package of that name is installed.
func (p packages) Updaters(context.Context) ([]host.Updater, error) {
	installed, err := p.installed()
	if installed["unattended-upgrades"] == nil {
		return nil, err
	}
	return []host.Updater{{Unit: "unattended-upgrades", Remedy: "remove that package"}}, err
}

func (p packages) Fetch(ctx context.Context, request host.PackageRequest, tree host.Tree) (host.Transaction, error) {
	return p.Resolve(ctx, request, tree)
}

func (p packages) Verify(ctx context.Context, t host.Transaction) error {
	return p.Check(ctx, t.Reverse())
}

func (packages) Contents(_ context.Context, _ string, r host.Release) ([]string, error) {
	return listing(strings.Fields(r.Archive)).values("file"), nil
}

func (p packages) Check(_ context.Context, t host.Transaction) error {
	installed, err := p.installed()
	for _, c := range t.Changes {
		if now := installed[c.Name].release(); now.Version != c.After.Version {
			return fmt.Errorf("%s has the version %q, not %q", c.Name, now.Version, c.After.Version)
		}
	}
	return err
}

func (p packages) Apply(_ context.Context, t host.Transaction) error {
	installed, err := p.installed()
	for _, c := range t.Changes {
		if err == nil && installed[c.Name].release() != c.After {
			err = p.change(installed, c)
		}
	}
	return err
}

func (p packages) change(installed map[string]listing, c host.PackageChange) (err error) {
	now, next := installed[c.Name], listing(strings.Fields(c.After.Archive)).marked(c.After.Automatic)
	if now.release().Version != c.After.Version {
		for _, file := range now.values("file") {
			err = errors.Join(err, p.files.Remove(file))
		}
		for _, file := range next.values("file") {
			err = errors.Join(err, p.files.Remove(file), p.write(file, c.Name+" "+c.After.Version+"\n"))
		}
		verb := "install "
		if c.After.Version == "" {
			verb = "remove "
		}
		err = errors.Join(err, p.log(verb+c.Name))
	}
	if installed[c.Name] = next; c.After.Version == "" {
		delete(installed, c.Name)
	} else if next.is("fails") {
		err = errors.Join(err, fmt.Errorf("the script of %s %s failed", c.Name, c.After.Version))
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(installed)) {
		text.WriteString(strings.Join(installed[name], " ") + "\n")
	}
	return errors.Join(err, p.remember(packagesFile, text.String()))
}

// fallback has no second kernel to keep, since the sandbox boots none.
type fallback struct{}

func (fallback) Possible(context.Context) error       { return nil }
func (fallback) Hold(context.Context) error           { return nil }
func (fallback) Booted(context.Context) (bool, error) { return false, nil }
func (fallback) Flush(context.Context) error          { return nil }
func (fallback) Script() string                       { return "" }
func (fallback) Release(context.Context) error        { return nil }
