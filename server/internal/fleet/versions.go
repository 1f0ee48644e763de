package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/inventory"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// ProvenVersions are the versions that a node is held to, ready to be sent. They never change.
type ProvenVersions struct {
	// Data is a serialized pb.ProvenVersions, and Blob names it.
	Data []byte
	Blob *pb.Blob

	byName map[string]string
}

// scope is the nodes of a platform that are held to the same versions: those of a patch, or else of a chain's configs.
type scope struct {
	// chain is the first by name of the pools that "after" joins.
	chain    string
	patch    string
	platform string
}

// scopeOf returns the zero scope for a node that is held to no versions. An undo brings back what each node had itself.
func (f *Fleet) scopeOf(n *Node) scope {
	patch, platform := f.Patch(n), n.GetCapabilities().GetPlatform()
	if patch.GetUndo() != "" || platform == "" || n.Pool == "" {
		return scope{}
	}
	return f.scopeFor(n.Pool, patch.GetId(), platform)
}

func (f *Fleet) scopeFor(pool, patch, platform string) scope {
	if patch != "" {
		return scope{patch: patch, platform: platform}
	}
	return scope{chain: f.Head.chains[pool], platform: platform}
}

func (f *Fleet) scopeOfRollout(r *record.RolloutVersions) scope {
	return f.scopeFor(r.GetPool(), r.GetPatch(), r.GetPlatform())
}

func (f *Fleet) versionsIn(rollouts []*record.RolloutVersions, s scope) map[string]string {
	byName := map[string]string{}
	for _, r := range rollouts {
		if f.scopeOfRollout(r) != s {
			continue
		}
		for e := range f.Packages.All(r.GetPackages()) {
			byName[e.Name] = cmp.Or(byName[e.Name], e.Next, e.Version)
		}
		for e := range f.Packages.All(r.GetPassed()) {
			byName[e.Name] = cmp.Or(byName[e.Name], e.Version)
		}
	}
	return byName
}

// makeProven prepares the versions of every scope that has some.
func (f *Fleet) makeProven() {
	f.proven = map[scope]*ProvenVersions{}
	rollouts := f.Versions.GetRollouts()
	for _, r := range rollouts {
		s := f.scopeOfRollout(r)
		f.proven[s] = newProven(f.versionsIn(rollouts, s))
	}
}

func newProven(byName map[string]string) *ProvenVersions {
	if len(byName) == 0 {
		return nil
	}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&pb.ProvenVersions{Versions: byName}) // They are ASCII.
	return &ProvenVersions{Data: data, Blob: blob.Of(data), byName: byName}
}

// ProvenVersions returns the versions that a node is held to, or nil.
func (f *Fleet) ProvenVersions(n *Node) *ProvenVersions {
	if len(f.proven) == 0 {
		return nil
	}
	return f.proven[f.scopeOf(n)]
}

// Mismatch says how the versions that a node waits for a grant with differ from the proven ones, or returns "".
func (f *Fleet) Mismatch(n *Node) string {
	a := n.GetAttempt()
	if a.GetPackages() == nil || LastEvent(a).GetPhase() != phase.Fetched || a.GetPatch() != f.Patch(n).GetId() {
		return ""
	}
	if proven := f.ProvenVersions(n); proven != nil {
		return f.mismatch(a, proven.byName)
	}
	return ""
}

func (f *Fleet) mismatch(a *record.Attempt, byName map[string]string) string {
	for e := range f.Packages.All(a.GetPackages()) {
		if proven := byName[e.Name]; e.Binds() && proven != "" && proven != e.Next {
			return fmt.Sprintf("it has fetched %s %s where the rollout has granted %s", e.Name, e.Next, proven)
		}
	}
	return ""
}

// FetchAgain says whether a node has to abandon its attempt for other versions. It is not told so twice for the same proven
// ones, since it would only go round in circles.
func (f *Fleet) FetchAgain(n *Node) bool {
	return f.predatesRetry(n) || f.Mismatch(n) != "" && f.ProvenVersions(n).Blob.GetDigest() != n.GetRefetchedFor()
}

// predatesRetry says whether a node waits with packages that it fetched before its pool's last retry. They may be those that failed.
func (f *Fleet) predatesRetry(n *Node) bool {
	a := n.GetAttempt()
	return a.GetPackages() != nil && LastEvent(a).GetPhase() == phase.Fetched && a.GetRetries() != f.Progress[n.Pool].GetRetries()
}

// Prove returns the record of versions as it is after a grant to a node. It is the same record if the grant adds nothing.
// The grant is allowed only if the node's versions match, also those of other grants in the same transaction.
func (f *Fleet) Prove(before *record.Versions, n *Node) (after *record.Versions, allowed bool) {
	s, a := f.scopeOf(n), n.GetAttempt()
	if s == (scope{}) || a.GetPackages() == nil {
		return before, true
	}
	known := f.versionsIn(before.GetRollouts(), s)
	if f.mismatch(a, known) != "" {
		return before, false
	}
	changes := f.Packages.Entries(a.GetPackages())
	key, entries := &record.RolloutVersions{Pool: n.Pool, Platform: s.platform}, binding(changes)
	if s.patch != "" {
		key = &record.RolloutVersions{Patch: s.patch, Platform: s.platform}
		if i := slices.IndexFunc(before.GetRollouts(), sameRollout(key)); i < 0 || before.GetRollouts()[i].GetPackages() == nil {
			entries = append(entries, f.upToDate(a, changes)...)
		}
	} else if f.chainFinished(n.Pool) {
		return before, true
	}
	entries = slices.DeleteFunc(entries, func(e pkglist.Entry) bool { return known[e.Name] != "" })
	return editRollout(before, key, func(r *record.RolloutVersions) { r.Packages = f.with(r.GetPackages(), entries) }), true
}

func binding(changes []pkglist.Entry) []pkglist.Entry {
	return slices.DeleteFunc(slices.Clone(changes), func(e pkglist.Entry) bool { return !e.Binds() })
}

// Keep returns the record of versions as it is once a node is done with its attempt. It is the same record if that adds nothing.
func (f *Fleet) Keep(n *Node) *record.Versions {
	after, a := f.Versions, n.GetAttempt()
	if a.GetPackages() == nil {
		return after
	}
	for _, r := range f.Versions.GetRollouts() {
		if s := f.scopeOfRollout(r); s == f.scopeOfAttempt(n) {
			known := f.versionsIn([]*record.RolloutVersions{r}, s)
			kept := slices.DeleteFunc(binding(f.Packages.Entries(a.GetPackages())), func(e pkglist.Entry) bool { return known[e.Name] != e.Next })
			after = editRollout(after, r, func(r *record.RolloutVersions) { r.Kept = f.with(r.GetKept(), kept) })
		}
	}
	return after
}

func (f *Fleet) scopeOfAttempt(n *Node) scope {
	return f.scopeFor(n.GetAttempt().GetPool(), n.GetAttempt().GetPatch(), n.GetCapabilities().GetPlatform())
}

// Standing returns the record of versions without the rollouts that are over, and without the versions that no node has kept and no
// granted attempt has. It is the same record if there are none.
func (f *Fleet) Standing() *record.Versions {
	after := f.Versions
	for _, r := range f.Versions.GetRollouts() {
		if f.VersionsEnded(r) {
			after = editRollout(after, r, func(r *record.RolloutVersions) { r.Packages, r.Kept, r.Passed = nil, nil, nil })
		} else if standing, fewer := f.standing(r); fewer {
			after = editRollout(after, r, func(r *record.RolloutVersions) { r.Packages = f.with(nil, standing) })
		}
	}
	return after
}

func (f *Fleet) standing(r *record.RolloutVersions) (entries []pkglist.Entry, fewer bool) {
	entries = slices.Collect(f.Packages.All(r.GetPackages()))
	failed, vouched := map[string]bool{}, false
	for _, e := range entries {
		if e.Next != "" {
			failed[e.Name] = true
		}
	}
	vouch := func(list *record.PackageList) {
		for e := range f.Packages.All(list) {
			delete(failed, e.Name)
			vouched = true
		}
	}
	vouch(r.GetKept())
	for _, holders := range f.slots {
		for _, n := range holders {
			if (len(failed) > 0 || !vouched) && mayYetKeep(n.GetAttempt()) && f.scopeOfAttempt(n) == f.scopeOfRollout(r) {
				vouch(n.GetAttempt().GetPackages())
			}
		}
	}
	if !vouched { // What was up to date on a canary that failed goes too, since the fix may be there.
		return nil, len(entries) > 0
	}
	return slices.DeleteFunc(entries, func(e pkglist.Entry) bool { return failed[e.Name] }), len(failed) > 0
}

// upToDate returns the packages that a node had at the latest version when it fetched, and that its attempt leaves alone. A
// canary proves those too, and the mirror may have a later one by the time that the other nodes fetch.
func (f *Fleet) upToDate(a *record.Attempt, changes []pkglist.Entry) []pkglist.Entry {
	installed, mentions := f.Packages.Entries(a.GetInventory()), map[string]int{}
	for _, e := range slices.Concat(installed, changes) {
		mentions[e.Name]++
	}
	// Of a package that is installed in several versions, only the package manager knows which is the latest.
	return slices.DeleteFunc(installed, func(e pkglist.Entry) bool { return e.Next != "" || e.Fixed || mentions[e.Name] > 1 })
}

func sameRollout(key *record.RolloutVersions) func(*record.RolloutVersions) bool {
	return func(r *record.RolloutVersions) bool {
		return r.GetPatch() == key.GetPatch() && r.GetPool() == key.GetPool() && r.GetPlatform() == key.GetPlatform()
	}
}

// editRollout changes one rollout's lists, and leaves the rollout out if they are all empty. If nothing changes, it is the same record.
func editRollout(before *record.Versions, key *record.RolloutVersions, edit func(*record.RolloutVersions)) *record.Versions {
	rollouts := slices.Clone(before.GetRollouts())
	i := slices.IndexFunc(rollouts, sameRollout(key))
	if i < 0 {
		i, rollouts = len(rollouts), append(rollouts, key)
	}
	r := proto.CloneOf(rollouts[i])
	if edit(r); proto.Equal(r, rollouts[i]) {
		return before
	}
	if rollouts[i] = r; r.GetPackages() == nil && r.GetKept() == nil && r.GetPassed() == nil {
		rollouts = slices.Delete(rollouts, i, i+1)
	}
	return &record.Versions{Rollouts: rollouts}
}

// with adds to a list the first entry for each package that it lacks. The entries are on pages already.
func (f *Fleet) with(list *record.PackageList, entries []pkglist.Entry) *record.PackageList {
	all, named := f.Packages.Entries(list), map[string]bool{}
	had := len(all)
	for _, e := range all {
		named[e.Name] = true
	}
	for _, e := range entries {
		if !named[e.Name] && len(all) < inventory.MaxPackages {
			named[e.Name] = true
			all = append(all, e)
		}
	}
	if len(all) > had {
		list, _ = f.Packages.Find(all)
	}
	return list
}

// chainFinished says whether a pool, and all that "after" joins it to, have finished with their targets.
func (f *Fleet) chainFinished(pool string) bool {
	for name, chain := range f.Head.chains {
		idle := len(f.members[name]) == 0 || f.Target(name) == nil
		if chain == f.Head.chains[pool] && !idle && !f.targetFinished(name) {
			return false
		}
	}
	return true
}

// VersionsEnded says whether the last pool that some versions are kept for has finished.
func (f *Fleet) VersionsEnded(r *record.RolloutVersions) bool {
	if r.GetPatch() == "" {
		return f.chainFinished(r.GetPool())
	}
	for pool := range f.Head.Pools {
		if f.Progress[pool].GetPatch().GetId() == r.GetPatch() {
			return false
		}
	}
	return true
}

// Chained says whether two pools are one, or "after" joins them, in any direction and through any others.
func (f *Fleet) Chained(a, b string) bool { return f.Head.chains[a] == f.Head.chains[b] }

// chainsOf gives each pool the first by name of the pools that "after" joins it to.
func chainsOf(pools map[string]*record.Pool) map[string]string {
	chains := map[string]string{}
	for name := range pools {
		chains[name] = name
	}
	for changed := true; changed; {
		changed = false
		for name, pool := range pools {
			for _, first := range pool.GetSpec().GetRollout().GetAfter() {
				if pools[first] != nil && chains[first] != chains[name] {
					least := min(chains[first], chains[name])
					chains[first], chains[name], changed = least, least, true
				}
			}
		}
	}
	return chains
}

// PagesInUse returns the pages that the mirrored records draw on.
func (f *Fleet) PagesInUse() map[int64]bool {
	used := map[int64]bool{}
	mark := func(list *record.PackageList) {
		for _, pick := range list.GetPicks() {
			used[pick.GetPage()] = true
		}
	}
	for _, n := range f.Nodes {
		mark(n.GetAttempt().GetPackages())
		mark(n.GetAttempt().GetInventory())
	}
	for _, i := range f.inventories {
		mark(i.GetPackages())
	}
	for _, r := range f.Versions.GetRollouts() {
		mark(r.GetPackages())
		mark(r.GetKept())
		mark(r.GetPassed())
	}
	for _, answers := range f.Answers {
		for _, answer := range answers {
			mark(answer.GetChanges())
		}
	}
	return used
}
