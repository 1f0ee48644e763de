package view

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// nodesOf returns the nodes of some pools by name. An empty name stands for the whole fleet.
func nodesOf(f *fleet.Fleet, pools ...string) (nodes []*fleet.Node) {
	for _, n := range f.Nodes {
		if slices.Contains(pools, "") || slices.Contains(pools, n.Pool) {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *fleet.Node) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return nodes
}

// Packages returns the versions of the package with a name, on the nodes of a pool. An empty filter passes all in the scope.
func Packages(f *fleet.Fleet, scope access.Scope, name, pool string) *pb.ListPackagesResponse {
	resp, versions := &pb.ListPackagesResponse{}, packageVersions{}
	named := f.Packages.Matching(func(e pkglist.Entry) bool { return e.Name == name || strings.HasPrefix(e.Name, name+":") })
	var lists []*record.PackageList
	for _, n := range nodesOf(f, pool) {
		if !scope.Has(n.Pool) {
			continue
		}
		inventory, upgrades := f.Inventory(n), &pb.NodeUpgrades{Node: n.GetName(), Pool: n.Pool}
		switch {
		case inventory == nil:
			resp.UnreportedCount++
		case name == "":
			lists = append(lists, inventory.GetPackages())
			upgrades.UpgradeCount, upgrades.SecurityUpgradeCount = inventory.GetUpgrades(), inventory.GetSecurityUpgrades()
		default:
			for _, e := range named(inventory.GetPackages()) {
				v := versions.add(e, 1)
				v.Nodes = append(v.Nodes, n.GetName())
				upgrades.UpgradeCount += countIf(e.Waits(), 1)
				upgrades.SecurityUpgradeCount += countIf(e.Waits() && e.Security, 1)
			}
		}
		if upgrades.GetUpgradeCount() > 0 {
			resp.Waiting = append(resp.Waiting, upgrades)
		}
	}
	for e, nodes := range f.Packages.Count(lists) {
		versions.add(e, nodes)
	}
	for _, key := range slices.SortedFunc(maps.Keys(versions), pkglist.Compare) {
		slices.Sort(versions[key].GetUpgrades())
		resp.Packages = append(resp.Packages, versions[key])
	}
	return resp
}

// packageVersions is keyed by name and version alone.
type packageVersions map[pkglist.Entry]*pb.PackageVersion

func (all packageVersions) add(e pkglist.Entry, nodes int) *pb.PackageVersion {
	key := pkglist.Entry{Name: e.Name, Version: e.Version}
	v := cmp.Or(all[key], &pb.PackageVersion{Name: e.Name, Version: e.Version})
	all[key] = v
	v.NodeCount += int32(nodes)
	v.HeldCount += countIf(e.Fixed, nodes)
	v.UpgradeCount += countIf(e.Waits(), nodes)
	v.SecurityUpgradeCount += countIf(e.Waits() && e.Security, nodes)
	if e.Waits() && !slices.Contains(v.GetUpgrades(), e.Next) {
		v.Upgrades = append(v.Upgrades, e.Next)
	}
	return v
}

func countIf(counts bool, nodes int) int32 {
	if counts {
		return int32(nodes)
	}
	return 0
}

// Updaters returns the units that upgrade packages by themselves on the nodes of some pools, by name.
func Updaters(f *fleet.Fleet, pools []string) (updaters []*pb.Updater) {
	byUnit := map[string][]string{}
	for _, n := range nodesOf(f, pools...) {
		for _, unit := range f.Inventory(n).GetUpdaters() {
			byUnit[unit] = append(byUnit[unit], n.GetName())
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(byUnit)) {
		updaters = append(updaters, &pb.Updater{Unit: unit, Nodes: byUnit[unit]})
	}
	return updaters
}
