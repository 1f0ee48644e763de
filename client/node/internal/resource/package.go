package resource

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// packages are those of the machine's own package manager. What one makes of the machine, such as its users and the originals
// of its files, is known only once it is installed. So a plan that changes packages is made twice. The first is provisional, and
// fixes the cost. The functions of package_install.go carry out its packages, and the rest is then planned again.
type packages struct{}

// ManagedPackage is what the ledger keeps of a package.
type ManagedPackage struct {
	// Want is what the config says of it, if anything.
	Want *WantedPackage `json:"want,omitempty"`
	// Own means that Lockstep installed it, and Removed is how it was before Lockstep removed it.
	Own     bool         `json:"own,omitempty"`
	Removed host.Release `json:"removed,omitzero"`
}

// WantedPackage is as pb.Package.
type WantedPackage struct {
	Version string `json:"version,omitempty"`
	Absent  bool   `json:"absent,omitempty"`
}

// PackagePlan is a plan's change of packages.
type PackagePlan struct {
	host.Transaction
	// Fixed are the packages whose version no other node has a say in.
	Fixed []string `json:"fixed,omitempty"`
	// Provisional means that the rest of the plan is a forecast, which is never applied.
	Provisional bool `json:"provisional,omitempty"`
	// First is applied before the packages, and reversed after them. Accounts has the originals of the accounts that it makes.
	First    *Plan                      `json:"first,omitempty"`
	Accounts map[string]OriginalAccount `json:"accounts,omitempty"`
	// Replaceable are the managed paths whose originals a package may renew, with what was beside each. Originals are those
	// that an undo brings back.
	Replaceable map[string][]string `json:"replaceable,omitempty"`
	Originals   map[string]Entry    `json:"originals,omitempty"`
	// Managed and Patch are the ledger's once the plan is kept.
	Managed map[string]ManagedPackage `json:"managed,omitempty"`
	Patch   *KeptPatch                `json:"patch,omitempty"`
	// Coming and Going are the units that the machine gains and loses with the packages, and Upgraded those that it keeps.
	Coming   []string `json:"coming,omitempty"`
	Going    []string `json:"going,omitempty"`
	Upgraded []string `json:"upgraded,omitempty"`
	// Kernel means that a kernel comes or goes, and that the next boot is therefore a trial.
	Kernel bool `json:"kernel,omitempty"`
}

func (p *planner) wantedPackages() map[string]WantedPackage {
	want := map[string]WantedPackage{}
	for name, w := range p.want.Packages {
		want[p.ownSpelling(name)] = WantedPackage{w.GetVersion(), w.GetAbsent()}
	}
	return want
}

// ownSpelling returns a package's name as the machine has it, which is without its own architecture.
func (m Machine) ownSpelling(name string) string {
	short, architecture, _ := strings.Cut(name, ":")
	if architecture == "all" || architecture == "noarch" || strings.HasSuffix(m.Packages.Platform(), " "+architecture) {
		return short
	}
	return name
}

func (packages) plan(ctx context.Context, p *planner) error {
	p.Ledger.Patch = p.old.Patch
	if p.provisional != nil {
		settled := *p.provisional.Packages
		settled.Provisional = false
		p.Packages, p.Ledger.Packages, p.Ledger.Patch = &settled, settled.Managed, settled.Patch
		return nil
	}
	if len(p.want.Packages)+len(p.old.Packages) == 0 && p.Patch == nil {
		return nil
	}
	installed, err := p.Installed(ctx)
	if err != nil {
		return about("its packages cannot be changed", err)
	}
	p.old.Packages = maps.Clone(p.old.Packages)
	for name, was := range p.old.Packages { // A dependency that someone has since installed by hand is theirs.
		if was.Own && was.Want == nil && slices.ContainsFunc(installed[name], func(i host.InstalledPackage) bool { return !i.Automatic }) {
			delete(p.old.Packages, name)
		}
	}
	p.work = workFor(installed, p.old.Packages, p.wantedPackages(), p.Repair)
	p.work.Secret = p.old.secretPaths()
	return nil
}

// installs says whether a package is yet to come, which may bring accounts, units and programs that the config refers to.
func (p *planner) installs() bool {
	return len(p.work.Restore) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(p.work.due)), func(w WantedPackage) bool { return !w.Absent })
}

// vet resolves the packages. It comes after the paths have their goals, so that it sees the repositories which the config adds.
func (packages) vet(ctx context.Context, p *planner) error {
	if p.work.installed == nil {
		return nil
	}
	t, err := p.transaction(ctx, p.work, p.old.Patch, p.Patch, p.Fetch, p.View)
	if err != nil {
		return err
	}
	after := p.work.installed.after(t)
	for name, w := range p.wantedPackages() {
		switch _, due := p.work.due[name]; {
		case after.Meets(name, w):
		case due:
			return fmt.Errorf("the package %s has changed since the update was fetched", name)
		case p.work.installed.Meets(name, w):
			return fmt.Errorf("the other packages need %s to be otherwise than the config has it; change or drop that entry", name)
		}
	}
	p.Ledger.Packages = p.managedPackages(t, after)
	if len(t.Changes) == 0 {
		return nil
	}
	if p.continuesPatch(t) {
		t.Saved = p.old.Patch.Saved
	}
	if err := p.Machine.Packages.Verify(ctx, t); err != nil {
		return err
	}
	p.Ledger.Patch = p.keptPatch(t)
	p.Packages = &PackagePlan{Transaction: t, Provisional: true, Managed: p.Ledger.Packages, Patch: p.Ledger.Patch}
	if t.Undo && p.old.Patch != nil && p.Patch.GetUndo() == p.old.Patch.ID {
		p.Packages.Originals = p.old.Patch.Originals
	}
	wanted := p.wantedPackages()
	for _, c := range t.Changes {
		if p.Patch.GetUndo() != "" || wanted[c.Name].Version != "" || p.work.Restore[c.Name].Version != "" {
			p.Packages.Fixed = append(p.Packages.Fixed, c.Name)
		}
	}
	return p.planInstall(ctx)
}

// Resolver is host.Packages' Resolve or Fetch.
type Resolver func(context.Context, host.PackageRequest, host.Tree) (host.Transaction, error)

// managedPackages returns the ledger's packages after a transaction. What a patch brings or replaces is the machine's own.
func (p *planner) managedPackages(t host.Transaction, after Installed) map[string]ManagedPackage {
	all := map[string]ManagedPackage{}
	for name, was := range p.old.Packages {
		all[name] = ManagedPackage{Own: was.Own, Removed: was.Removed}
	}
	for _, c := range t.Changes {
		switch m := all[c.Name]; {
		case !p.work.configChanges():
		case len(p.work.installed[c.Name]) == 0:
			all[c.Name] = ManagedPackage{Own: m.Removed.Version == ""}
		case len(after[c.Name]) == 0 && !m.Own:
			all[c.Name] = ManagedPackage{Removed: c.Before}
		}
	}
	for name, wanted := range p.wantedPackages() {
		m := all[name]
		m.Want = &wanted
		all[name] = m
	}
	for name, m := range all {
		if len(after[name]) > 0 {
			m.Removed = host.Release{}
		} else {
			m.Own = m.Own && m.Want != nil && !m.Want.Absent
		}
		if all[name] = m; m == (ManagedPackage{}) {
			delete(all, name)
		}
	}
	return all
}

func (packages) summarize(_ context.Context, p *planner) (lines []line) {
	if p.Packages == nil || p.provisional != nil {
		return nil
	}
	for _, c := range p.Packages.Changes {
		shown := &pb.NodeChange{Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_PACKAGE, Name: c.Name, Effect: changed}
		switch shown.Detail = cmp.Or(c.After.Version, c.Before.Version); {
		case c.Before.Version == "":
			shown.Effect = created
		case c.After.Version == "":
			shown.Effect = removed
		case c.Before.Version != c.After.Version:
			shown.Aspects, shown.Detail = []string{"version"}, c.Before.Version+" to "+c.After.Version
		default:
			continue // A mark costs a write, like all that only goes with the config.
		}
		lines = append(lines, line{priced(c), []*pb.NodeChange{shown}})
	}
	return append(lines, p.foreseen()...)
}

func priced(c host.PackageChange) disruption.Change {
	if c.Before.Version != "" && c.After.Version != "" {
		return disruption.Change{Kind: disruption.Upgrade, Name: c.Name}
	}
	return disruption.Change{Kind: disruption.Package, Name: c.Name}
}

func (packages) apply(context.Context, Machine, *Plan) []func() error { return nil }
func (packages) check(context.Context, Machine, *Plan) error          { return nil }

func (packages) reverse(p, back *Plan) {
	if p.Packages != nil {
		back.Packages = new(*p.Packages)
		back.Packages.Transaction = p.Packages.Reverse()
	}
}

// Versions lists the packages that change their version, as the protocol has them. The plan may be nil.
func (p *PackagePlan) Versions() (all []*pb.PackageChange) {
	if p == nil {
		return nil
	}
	for _, c := range p.Changes {
		if c.Before.Version != c.After.Version {
			all = append(all, &pb.PackageChange{Name: c.Name, Before: c.Before.Version, After: c.After.Version, Fixed: slices.Contains(p.Fixed, c.Name)})
		}
	}
	return all
}

// Archives lists what the package manager must keep for a ledger.
func (l *Ledger) Archives() (transactions []host.Transaction, releases []host.Release) {
	if l.Patch != nil {
		transactions = append(transactions, l.Patch.Transaction)
	}
	for _, managed := range l.Packages {
		if managed.Removed.Version != "" {
			releases = append(releases, managed.Removed)
		}
	}
	return transactions, releases
}
