package fleet

import (
	"cmp"

	"google.golang.org/protobuf/proto"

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
func (f *Fleet) LatchOf(a *record.Attempt) Latch {
	if a.GetPatch() != "" {
		return Latch{Pool: a.GetPool(), Patch: a.GetPatch()}
	}
	return f.TargetLatchOf(a)
}

// TargetLatchOf returns what the failures on an attempt's target are kept by.
func (f *Fleet) TargetLatchOf(a *record.Attempt) Latch {
	present := f.Latch(a.GetPool())
	if a.GetPoolTarget() == "" && ConfigHash(a.GetTarget().GetHash()) == ConfigHash(present.Hash) {
		return present
	}
	return Latch{Pool: a.GetPool(), Hash: cmp.Or(a.GetPoolTarget(), a.GetTarget().GetHash())}
}

// PoolFailures returns the failures on a pool's present target, and on its patch unless that waits, by node name.
func (f *Fleet) PoolFailures(pool string) map[string]*record.Failure {
	all, patch := map[string]*record.Failure{}, f.Task(pool).ID
	for _, latch := range []Latch{f.Latch(pool), {Pool: pool, Patch: patch}} {
		for name := range f.Failures[latch] {
			all[name] = f.failure(pool, patch, name)
		}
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
	// The node's own values may have been the cause. Nothing tells, so the failure counts until the node has got through.
	if n := f.members[pool][node]; n != nil && ofTarget.GetWant() != "" && ofTarget.GetWant() != f.Want(n).GetHash() {
		ofTarget = proto.CloneOf(ofTarget)
		ofTarget.Retry = true
	}
	if ofTarget == nil || ofTarget.GetRetry() && ofPatch != nil && !ofPatch.GetRetry() {
		return ofPatch
	}
	return ofTarget
}
