package fleet

import (
	"cmp"
	"maps"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Latch is what failures are kept by. An attempt for a patch fails under the patch too, so that its failure ends with the
// patch, and says nothing of the target alone.
type Latch struct{ Pool, Hash, Patch string }

// Latch returns what the failures on a pool's present target are kept by.
func (f *Fleet) Latch(pool string) Latch { return Latch{Pool: pool, Hash: f.Target(pool).GetHash()} }

// Latches returns all that a pool's present failures are kept by. That of its patch is last.
func (f *Fleet) Latches(pool string) []Latch {
	latch := f.Latch(pool)
	if patch := f.Progress[pool].GetPatch(); patch != nil {
		return []Latch{latch, {Pool: pool, Hash: latch.Hash, Patch: patch.GetId()}}
	}
	return []Latch{latch}
}

// LatchOf returns what an attempt's failure is kept by.
func LatchOf(a *record.Attempt) Latch {
	return Latch{Pool: a.GetPool(), Hash: cmp.Or(a.GetPoolTarget(), a.GetTarget().GetHash()), Patch: a.GetPatch()}
}

// PoolFailures returns the failures on a pool's present target and patch, by node name.
func (f *Fleet) PoolFailures(pool string) map[string]*record.Failure {
	all := map[string]*record.Failure{}
	for _, latch := range f.Latches(pool) {
		maps.Copy(all, f.Failures[latch])
	}
	for name := range all {
		all[name] = f.failure(pool, name)
	}
	return all
}

// Failure returns a node's failure on its pool's present target or patch, or nil.
func (f *Fleet) Failure(n *Node) *record.Failure { return f.failure(n.Pool, n.GetName()) }

// failure prefers one that bars the node to one that lets it try again.
func (f *Fleet) failure(pool, node string) (found *record.Failure) {
	for _, latch := range f.Latches(pool) {
		if failure := f.Failures[latch][node]; failure != nil && (found == nil || !failure.GetRetry()) {
			found = failure
		}
	}
	return found
}
