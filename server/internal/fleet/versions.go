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

// scope is the nodes that are held to the same versions. Each field may be empty.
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
	return scope{chain: f.Head.chains[n.Pool], patch: patch.GetId(), platform: platform}
}

// versionsIn gives the versions of a patch before those of its pools' configs.
func (f *Fleet) versionsIn(rollouts []*record.RolloutVersions, s scope) map[string]string {
	byName := map[string]string{}
	for _, patch := range slices.Compact([]string{s.patch, ""}) {
		for _, r := range rollouts {
			if r.GetPlatform() != s.platform || r.GetPatch() != patch || patch == "" && f.Head.chains[r.GetPool()] != s.chain {
				continue
			}
			for e := range f.Packages.All(r.GetPackages()) {
				byName[e.Name] = cmp.Or(byName[e.Name], e.Next, e.Version)
			}
		}
	}
	return byName
}

// makeProven prepares the versions of every scope that has some.
func (f *Fleet) makeProven() {
	f.proven = map[scope]*ProvenVersions{}
	rollouts := f.Versions.GetRollouts()
	for _, r := range rollouts {
		for pool, chain := range f.Head.chains {
			for _, patch := range []string{"", f.Progress[pool].GetPatch().GetId()} {
				s := scope{chain: chain, patch: patch, platform: r.GetPlatform()}
				if _, made := f.proven[s]; !made {
					f.proven[s] = newProven(f.versionsIn(rollouts, s))
				}
			}
		}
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

// FetchAgain says whether a node has to abandon its attempt for the proven versions. It is not told so twice for the same
// versions, since it would only go round in circles.
func (f *Fleet) FetchAgain(n *Node) bool {
	return f.Mismatch(n) != "" && f.ProvenVersions(n).Blob.GetDigest() != n.GetRefetchedFor()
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
	forConfig := slices.DeleteFunc(slices.Clone(changes), func(e pkglist.Entry) bool { return !e.Binds() || known[e.Name] != "" })
	after = before
	if s.patch != "" {
		key := &record.RolloutVersions{Patch: s.patch, Platform: s.platform}
		forPatch := slices.DeleteFunc(slices.Clone(changes), func(e pkglist.Entry) bool { return !e.Binds() })
		if !slices.ContainsFunc(before.GetRollouts(), sameRollout(key)) {
			forPatch = append(forPatch, f.upToDate(a, changes)...)
		}
		after = f.withVersions(after, key, forPatch)
		// What the attempt installs anew may be the config's doing, which pools without the patch take too.
		newConfig := a.GetTarget().GetHash() != n.GetCurrent().GetHash()
		forConfig = slices.DeleteFunc(forPatch, func(e pkglist.Entry) bool { return !newConfig || e.Version != "" })
	}
	if !f.chainFinished(n.Pool) {
		after = f.withVersions(after, &record.RolloutVersions{Pool: n.Pool, Platform: s.platform}, forConfig)
	}
	return after, true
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

// withVersions adds to one rollout's versions the packages that they lack. The entries are on pages already.
func (f *Fleet) withVersions(before *record.Versions, key *record.RolloutVersions, entries []pkglist.Entry) *record.Versions {
	rollouts := slices.Clone(before.GetRollouts())
	i := slices.IndexFunc(rollouts, sameRollout(key))
	if i < 0 {
		i, rollouts = len(rollouts), append(rollouts, key)
	}
	all, named := f.Packages.Entries(rollouts[i].GetPackages()), map[string]bool{}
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
	if len(all) == had {
		return before
	}
	rollouts[i] = proto.CloneOf(key)
	rollouts[i].Packages, _ = f.Packages.Find(all)
	return &record.Versions{Rollouts: rollouts}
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

// Upgrades says whether an attempt for a patch changes a package for the patch's sake, and not only for its config's.
func (f *Fleet) Upgrades(a *record.Attempt, current *pb.RenderedRef) bool {
	for e := range f.Packages.All(a.GetPackages()) {
		if a.GetTarget().GetHash() == current.GetHash() || e.Binds() && e.Version != "" {
			return true
		}
	}
	return false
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
	}
	for _, answers := range f.Answers {
		for _, answer := range answers {
			mark(answer.GetChanges())
		}
	}
	return used
}
