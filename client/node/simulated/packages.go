package simulated

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/inventory"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// ledger is what a machine's packages are once a plan is kept.
type ledger struct {
	versions simulation.Versions
	// patch is the last one that changed them, and unpatched is what it found.
	patch     string
	unpatched simulation.Versions
}

func release(version int) host.Release {
	if version == 0 {
		return host.Release{}
	}
	return host.Release{Version: strconv.Itoa(version), Archive: "stored"}
}

func versionOf(r host.Release) int {
	version, _ := strconv.Atoi(r.Version) // No version is 0.
	return version
}

// resolve returns the ledger that an attempt leads to, by the mirror as it is now.
func (p planner) resolve(a *journal.Attempt, proven map[string]string) (ledger, error) {
	mirror, next := p.around.Mirror(), p.ledgers[p.journal.Ledger]
	choose := func(pkg simulation.Package) error {
		version := mirror.Latest[pkg]
		if text, found := proven[simulation.PackageNames[pkg]]; found {
			version = versionOf(host.Release{Version: text})
		}
		if version > next.versions[pkg] && version < mirror.Oldest[pkg] {
			return fmt.Errorf("the mirror lacks %s %d", simulation.PackageNames[pkg], version)
		}
		next.versions[pkg] = max(next.versions[pkg], version)
		return nil
	}
	before := next.versions
	var err error
	switch {
	case a.Patch.Undo != "" && a.Patch.Undo == next.patch:
		next.versions, next.patch = next.unpatched, ""
		next.versions[simulation.Tool] = before[simulation.Tool]
	case a.Patch.Undo == "" && a.Patch.ID != "" && !p.holdsLibraries:
		if err = errors.Join(choose(simulation.LibA), choose(simulation.LibB)); next.versions != before {
			next.patch, next.unpatched = a.Patch.ID, before
		}
	}
	switch {
	case !p.around.Config(a.Target.Hash).Tool:
		next.versions[simulation.Tool] = 0
	case before[simulation.Tool] == 0:
		err = errors.Join(err, choose(simulation.Tool))
	}
	return next, err
}

// planPackages adds an attempt's packages to its plan. Once the node has said Fetched, they are those that it had then.
func (p planner) planPackages(a *journal.Attempt, options resource.Options, plan *resource.Plan) error {
	if p.around.Mirror() == nil {
		return nil
	}
	if a.Phase == phase.None {
		next, err := p.resolve(a, p.around.ProvenVersions(options.Proven))
		if err != nil {
			return err
		}
		a.Ledger = strconv.Itoa(len(p.ledgers))
		p.ledgers[a.Ledger] = next
	}
	packages := &resource.PackagePlan{Provisional: !a.Installed, First: &resource.Plan{}}
	for i, name := range simulation.PackageNames {
		before, after := p.ledgers[p.journal.Ledger].versions[i], p.ledgers[a.Ledger].versions[i]
		if before == after {
			continue
		}
		packages.Changes = append(packages.Changes, host.PackageChange{Name: name, Before: release(before), After: release(after)})
		plan.Packages, plan.Cost = packages, max(plan.Cost, pb.Cost_COST_RESTART)
		if simulation.Package(i) == simulation.LibB {
			plan.Reboot(name)
		}
		if a.Patch.Undo != "" {
			packages.Fixed = append(packages.Fixed, name)
		}
	}
	return nil
}

// unsentInventory returns the machine's inventory if the server has another, or nil.
func (p *process) unsentInventory() *pb.Inventory {
	mirror := p.around.Mirror()
	if mirror == nil {
		return nil
	}
	if of := [2]simulation.Versions{p.ledgers[p.journal.Ledger].versions, mirror.Latest}; of != p.line.inventoryOf {
		list := &pb.Inventory{}
		for _, pkg := range []simulation.Package{simulation.LibA, simulation.LibB} {
			installed := &pb.InstalledPackage{Name: simulation.PackageNames[pkg], Version: release(of[0][pkg]).Version}
			installed.Held = p.holdsLibraries
			if of[1][pkg] > of[0][pkg] {
				installed.Upgrade = release(of[1][pkg]).Version
			}
			list.Packages = append(list.Packages, installed)
		}
		p.line.inventoryOf, p.line.inventory, p.line.digest = of, list, inventory.Digest(list)
	}
	if p.line.digest == p.line.assignment.GetInventory() {
		return nil
	}
	return p.line.inventory
}

// manager is host.Packages. It changes one package at a time, so that a fault can leave a transaction half done.
type manager struct {
	host.Packages
	machine machine
}

func (manager) Wait(context.Context) error  { return nil }
func (manager) Abort(context.Context) error { return nil }

func (manager) Contents(context.Context, string, host.Release) ([]string, error) { return nil, nil }

func (m manager) Apply(ctx context.Context, t host.Transaction) error {
	p := m.machine
	for _, c := range t.Changes {
		pkg := slices.Index(simulation.PackageNames[:], c.Name)
		p.forward(phase.Staged, "change a package")
		if !p.Sleep(ctx, p.w.Within(300*time.Millisecond)) {
			return ctx.Err()
		}
		p.installed[pkg] = versionOf(c.After)
		if p.around.Mirror().Flaws[pkg][p.installed[pkg]] == simulation.FailsToInstall {
			return errors.New("the script of " + c.Name + " failed")
		}
	}
	return nil
}

func (m manager) Check(_ context.Context, t host.Transaction) error {
	for _, c := range t.Changes {
		if m.machine.installed[slices.Index(simulation.PackageNames[:], c.Name)] != versionOf(c.After) {
			return errors.New(c.Name + " has another version")
		}
	}
	return nil
}

// programs is host.Programs on a machine whose service loads no package's code.
type programs struct{ host.Programs }

func (programs) Stale(context.Context, []string) ([]string, error) { return nil, nil }

// noKernels is host.Fallback for a machine whose packages write nothing to /boot.
type noKernels struct{ host.Fallback }

func (noKernels) Flush(context.Context) error { return nil }
