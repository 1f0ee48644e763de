// Package drift finds what has changed under Lockstep. It changes nothing, and examines a path only if that may have changed.
package drift

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/pathwatch"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// Inspector compares a machine with its ledger, again and again.
type Inspector struct {
	machine  resource.Machine
	packages map[string]resource.WantedPackage
	watcher  *pathwatch.Watcher
	// These are by final path. Due are the paths that the next call examines, and drifted has the names of those that differ.
	paths   map[string]*managedPath
	due     map[string]bool
	drifted map[string]string
}

// managedPath is what a path should hold, and how it was when it was last compared with that.
type managedPath struct {
	name     string
	want     *resource.Entry
	unitLink bool
	// compared is zero if the result of that comparison cannot be relied on.
	compared host.Stamp
}

// New returns an inspector that has no ledger yet, and must be closed.
func New(machine resource.Machine, log *slog.Logger) *Inspector {
	return &Inspector{machine: machine, watcher: pathwatch.New(machine.Files, log)}
}

// Follow replaces the ledger.
func (i *Inspector) Follow(ledger *resource.Ledger) {
	i.packages = map[string]resource.WantedPackage{}
	i.paths, i.due, i.drifted = map[string]*managedPath{}, map[string]bool{}, map[string]string{}
	for final, managed := range ledger.Paths {
		if managed.Want != nil && managed.Name != "" && !managed.Unwatched {
			i.paths[final] = &managedPath{name: managed.Name, want: managed.Want, unitLink: managed.Unit != ""}
		}
	}
	for name, managed := range ledger.Packages {
		if managed.Want != nil {
			i.packages[name] = *managed.Want
		}
	}
	i.watcher.Follow(slices.Sorted(maps.Keys(i.paths)))
}

// Close stops watching.
func (i *Inspector) Close() { i.watcher.Close() }

// Drifted lists, sorted, the paths that are no longer what the ledger's config made them. A unit whose enablement
// changed stands as the path of its file, and a package by its label. What cannot be examined is not known to match, and so counts too.
func (i *Inspector) Drifted(ctx context.Context) ([]string, error) {
	for _, final := range i.watcher.Changed() {
		i.due[final] = true
	}
	again := map[string]bool{}
	for final := range i.due {
		if ctx.Err() != nil || !i.examine(ctx, final) {
			again[final] = true
		}
	}
	i.due = again
	drifted, err := i.driftedPackages(ctx)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	drifted = slices.AppendSeq(drifted, maps.Values(i.drifted))
	slices.Sort(drifted)
	return slices.Compact(drifted), nil
}

// examine notes whether a path has drifted, and says whether that stands until the watcher names the path again. It reads a file
// only if its stamp has changed.
func (i *Inspector) examine(ctx context.Context, final string) (stands bool) {
	p := i.paths[final]
	stamp, settled := i.machine.Files.Stamp(final)
	if settled && stamp == p.compared {
		return true
	}
	differs, err := i.differs(ctx, final, p)
	if ctx.Err() != nil {
		return false
	}
	delete(i.drifted, final)
	if differs || err != nil {
		i.drifted[final] = p.name
	}
	p.compared = host.Stamp{}
	if settled && err == nil {
		p.compared = stamp
	}
	isAbsent := stamp == host.Stamp{}
	return err == nil && (settled || isAbsent)
}

func (i *Inspector) differs(ctx context.Context, final string, p *managedPath) (bool, error) {
	if p.unitLink { // systemctl may spell a link's target another way.
		now, err := i.machine.Files.Stat(final)
		return now.Kind != p.want.Kind, err
	}
	how, err := i.machine.Difference(ctx, final, *p.want)
	return how != "", err
}

func (i *Inspector) driftedPackages(ctx context.Context) (labels []string, err error) {
	if len(i.packages) == 0 {
		return nil, nil
	}
	installed, err := i.machine.Installed(ctx)
	for name, want := range i.packages {
		if !installed.Meets(name, want) {
			labels = append(labels, disruption.PackageLabel(name))
		}
	}
	return labels, err
}
