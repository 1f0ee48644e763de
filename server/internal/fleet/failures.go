package fleet

import (
	"cmp"
	"maps"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Latch is what failures are kept by. It has a hash or a patch, never both: a patch's failure says nothing of the target, and
// lasts as long as the patch does.
type Latch struct{ Pool, Hash, Patch string }

// Latch returns what the failures on a pool's present target are kept by.
func (f *Fleet) Latch(pool string) Latch { return Latch{Pool: pool, Hash: f.Target(pool).GetHash()} }

// Latches returns all that a pool's present failures are kept by. That of its patch is last.
func (f *Fleet) Latches(pool string) []Latch {
	latch := f.Latch(pool)
	if patch := f.Progress[pool].GetPatch(); patch != nil {
		return []Latch{latch, {Pool: pool, Patch: patch.GetId()}}
	}
	return []Latch{latch}
}

// LatchOf returns what an attempt's failure is kept by.
func LatchOf(a *record.Attempt) Latch {
	if a.GetPatch() != "" {
		return Latch{Pool: a.GetPool(), Patch: a.GetPatch()}
	}
	return TargetLatchOf(a)
}

// TargetLatchOf returns what the failures on an attempt's target are kept by.
func TargetLatchOf(a *record.Attempt) Latch {
	return Latch{Pool: a.GetPool(), Hash: cmp.Or(a.GetPoolTarget(), a.GetTarget().GetHash())}
}

// PoolFailures returns the failures on a pool's present target, and on its patch unless that waits, by node name.
func (f *Fleet) PoolFailures(pool string) map[string]*record.Failure {
	all, patch := map[string]*record.Failure{}, f.Task(pool).ID
	maps.Copy(all, f.Failures[f.Latch(pool)])
	for name := range f.Failures[Latch{Pool: pool, Patch: patch}] {
		all[name] = f.failure(pool, patch, name)
	}
	return all
}

// Failure returns a node's failure on its pool's present target, or on the patch that it is to take, or nil.
func (f *Fleet) Failure(n *Node) *record.Failure {
	return f.failure(n.Pool, f.Patch(n).GetId(), n.GetName())
}

// failure prefers one that bars the node to one that lets it try again, and else the target's.
func (f *Fleet) failure(pool, patch, node string) *record.Failure {
	ofTarget, ofPatch := f.Failures[f.Latch(pool)][node], f.Failures[Latch{Pool: pool, Patch: patch}][node]
	if ofTarget == nil || ofTarget.GetRetry() && ofPatch != nil && !ofPatch.GetRetry() {
		return ofPatch
	}
	return ofTarget
}
