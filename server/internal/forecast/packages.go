package forecast

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const packageKind = "package"

func (c *comparison) comparePackages() {
	before, after := c.from.Packages, c.to.Packages
	for _, name := range union(before, after) {
		a, b := before[name], after[name]
		if a != nil && b != nil && a.GetVersion() == b.GetVersion() && a.GetAbsent() == b.GetAbsent() {
			continue
		}
		d := c.difference(desired.Key{Kind: packageKind, Name: name}, a != nil, b != nil)
		if a.GetAbsent() || b.GetAbsent() {
			detail(d, "state", packageState(a), packageState(b))
		}
		detail(d, "version", a.GetVersion(), b.GetVersion())
		if kind, verdict := comparePackage(a, b); verdict != same {
			c.price(d, change{Change: disruption.Change{Kind: kind, Name: name}, sure: verdict == differs})
		}
	}
}

// comparePackage compares two entries that differ. A package that only one side names is the machine's own on the other, which
// may have it in any version.
func comparePackage(a, b *pb.Package) (disruption.Kind, likeness) {
	switch {
	case a == nil:
		return packageChange(b), maybe
	case b == nil:
		return disruption.Package, maybe // A package that the machine had keeps the version that was pinned.
	case a.GetAbsent() != b.GetAbsent():
		return disruption.Package, differs
	case b.GetVersion() == "":
		return disruption.Package, same // Any version will do, so the one that was pinned stays.
	}
	return disruption.Upgrade, compareValues(a.GetVersion(), b.GetVersion())
}

// packageChange is the most that it takes to bring a machine in any state to an entry.
func packageChange(p *pb.Package) disruption.Kind {
	if p.GetVersion() != "" {
		return disruption.Upgrade
	}
	return disruption.Package
}

func packageState(p *pb.Package) string {
	switch {
	case p == nil:
		return ""
	case p.GetAbsent():
		return "absent"
	}
	return "installed"
}

// notePackages tells what the packages of a target may do that no forecast has.
func (f *forecaster) notePackages(p *pb.PoolPlan, target *side, busy []*node) {
	if len(target.Packages) == 0 {
		return
	}
	unable := slices.DeleteFunc(slices.Clone(busy), func(n *node) bool { return n.GetCapabilities().GetPackageManager() != "" })
	if len(unable) > 0 {
		p.Notes = append(p.Notes, "Blocked, as the target has packages and their daemons report no apt or dnf to manage: "+some(names(unable))+".")
		p.Tally.UpperBound = true
	}
	brings := func(d *pb.Difference) bool {
		wanted := target.Packages[d.GetName()]
		return d.GetKind() == packageKind && d.GetCost() > pb.Cost_COST_UNCHANGED && wanted != nil && !wanted.GetAbsent()
	}
	mayCostMore := func(forecast *pb.Forecast) bool {
		return forecast.GetCost() < pb.Cost_COST_REBOOT &&
			(slices.ContainsFunc(p.GetDifferences(), brings) || slices.ContainsFunc(forecast.GetDifferences(), brings))
	}
	unlimited := f.After.Pools[p.GetName()].GetMaxCost() == pb.Cost_COST_UNSPECIFIED
	if unlimited && len(unable) < len(busy) && slices.ContainsFunc(p.GetForecasts(), mayCostMore) {
		p.Notes = append(p.Notes, "A node whose packages need a newer libc, systemd or kernel reboots for that; "+
			"with `apply --max-cost` it is blocked instead.")
	}
}
