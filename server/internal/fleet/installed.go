package fleet

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// order returns how a node's package manager orders versions.
func order(n *Node) func(a, b string) int {
	if n.GetCapabilities().GetPackageManager() == "dnf" {
		return pkgversion.RPM
	}
	return pkgversion.Debian
}

// shortfall finds what the nodes of a platform lack of a patch.
type shortfall struct {
	// given has the versions that nodes have kept, by name.
	given map[string]string
	// others gives those entries of an inventory that have another version than the given one, and same those that have it.
	others, same func(*record.PackageList) []pkglist.Entry
}

func (f *Fleet) makeShortfalls() {
	f.shortfalls, f.pageEdits = map[scope]shortfall{}, f.Packages.Edits()
	for _, r := range f.Versions.GetRollouts() {
		if r.GetPatch() == "" || r.GetKept() == nil {
			continue
		}
		given := map[string]string{}
		for e := range f.Packages.All(r.GetKept()) {
			given[e.Name] = e.Next
		}
		f.shortfalls[f.scopeOfRollout(r)] = shortfall{
			given:  given,
			others: f.Packages.Matching(func(e pkglist.Entry) bool { return given[e.Name] != "" && given[e.Name] != e.Version }),
			same:   f.Packages.Matching(func(e pkglist.Entry) bool { return given[e.Name] == e.Version }),
		}
	}
}

// Lack says what a node that has done its part in its pool's patch lacks of the versions that the patch gave others, or returns "".
func (f *Fleet) Lack(n *Node) string {
	patch := f.Progress[n.Pool].GetPatch()
	s, found := f.shortfalls[scope{patch: n.GetPatched(), platform: n.GetCapabilities().GetPlatform()}]
	if !found || patch.GetId() != n.GetPatched() {
		return ""
	}
	installed := f.Inventory(n).GetPackages()
	others := s.others(installed)
	if len(others) == 0 {
		return ""
	}
	// A package may be installed in several versions, and the inventory may be from before the node's attempt.
	has := map[string]bool{}
	for _, e := range slices.Concat(others, s.same(installed)) {
		has[e.Name] = has[e.Name] || e.Fixed || order(n)(e.Version, s.given[e.Name]) >= 0
	}
	if a := n.GetAttempt(); a.GetPatch() == patch.GetId() && LastEvent(a).GetPhase() == phase.Done {
		for e := range f.Packages.All(a.GetPackages()) {
			has[e.Name] = true
		}
	}
	others = slices.DeleteFunc(others, func(e pkglist.Entry) bool {
		// Others may have got a package that the patch is not for, because something of theirs needed it.
		unnamed := len(patch.GetPackages()) > 0 && !slices.Contains(patch.GetPackages(), e.Name)
		return has[e.Name] || unnamed || patch.GetSecurity() && e.Next != "" && !e.Security
	})
	if len(others) == 0 {
		return ""
	}
	e := slices.MinFunc(others, pkglist.Compare)
	lack := fmt.Sprintf("it has %s %s where the patch gave other nodes %s", e.Name, e.Version, s.given[e.Name])
	if e.Next != "" {
		lack += ", and its repositories offer " + e.Next
	}
	return lack
}

// Pass returns the record of versions as it is once a pool has finished its patch. The pools after it get nothing later than what
// its nodes have installed, whether or not the patch brought that.
func (f *Fleet) Pass(before *record.Versions, pool string) *record.Versions {
	patch, byPlatform := f.Progress[pool].GetPatch().GetId(), map[string][]*Node{}
	for _, n := range f.members[pool] {
		if platform := n.GetCapabilities().GetPlatform(); platform != "" && n.GetPatched() == patch && n.GetHeldBy() == "" {
			byPlatform[platform] = append(byPlatform[platform], n)
		}
	}
	after := before
	for _, platform := range slices.Sorted(maps.Keys(byPlatform)) {
		var lists []*record.PackageList
		for _, n := range byPlatform[platform] {
			lists = append(lists, f.Inventory(n).GetPackages())
		}
		compare := order(byPlatform[platform][0])
		latestFirst := slices.SortedFunc(maps.Keys(f.Packages.Count(lists)), pkglist.Compare)
		slices.SortStableFunc(latestFirst, func(a, b pkglist.Entry) int {
			if a.Name != b.Name {
				return pkglist.Compare(a, b)
			}
			return compare(b.Version, a.Version)
		})
		after = editRollout(after, &record.RolloutVersions{Patch: patch, Platform: platform}, func(r *record.RolloutVersions) {
			r.Passed = f.with(r.GetPassed(), latestFirst)
		})
	}
	return after
}

// NotInstalled returns those of some packages that no node of some pools has reported. It is none if no node has reported any.
func (f *Fleet) NotInstalled(pools, names []string) []string {
	if len(names) == 0 {
		return nil
	}
	var lists []*record.PackageList
	for _, pool := range pools {
		for _, n := range f.members[pool] {
			lists = append(lists, f.Inventory(n).GetPackages())
		}
	}
	installed := map[string]bool{}
	for e := range f.Packages.Count(lists) {
		installed[e.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return installed[name] || len(installed) == 0 })
}
