package culprit

import (
	"maps"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// subject is a failure, with all that its trail depends on besides the revisions.
type subject struct {
	// node is empty if the node that failed has left the pool. The pool's last finished target then stands for what it ran.
	pool, node string
	// ran, want and target are hashes. The first is empty if the node has never run a config.
	ran, want, target string
	// newcomer means that the node has run no config of this pool.
	newcomer bool
	// joined is when the node joined the fleet.
	joined time.Time
	// finished is the revision of the last target that the pool's nodes all ran, or 0.
	finished int32
	patch    bool
	symptom  symptom
}

// symptom is how a node failed.
type symptom struct {
	reason pb.FailureReason
	hook   string
}

func symptomOf(failure *record.Failure) symptom {
	return symptom{failure.GetReason(), failure.GetHook()}
}

func subjectOf(f *fleet.Fleet, pool, node string, failure *record.Failure) subject {
	s := subject{
		pool: pool, target: f.Target(pool).GetHash(), finished: f.Progress[pool].GetFinishedRevision(), symptom: symptomOf(failure),
		patch: failure == f.Failures[fleet.Latch{Pool: pool, Patch: f.Progress[pool].GetPatch().GetId()}][node],
	}
	if n := f.Members(pool)[node]; n != nil {
		s.node, s.ran, s.want = node, n.GetCurrent().GetHash(), f.Want(n).GetHash()
		s.newcomer, s.joined = fleet.RenderedFor(n.GetCurrent()) != pool, n.GetJoinTime().AsTime()
	}
	return s
}

// untried means that the node has left a pool which has finished nothing, so no revision is known to be good.
func (s subject) untried() bool { return s.node == "" && s.finished == 0 }

// evidence is what a pool's nodes have shown of its targets.
type evidence struct {
	// failures are by the target's hash, and then by node.
	failures map[string]map[string]*record.Failure
	// running holds the hashes of the rendered configs that nodes run.
	running map[string]bool
}

func gather(f *fleet.Fleet, pool string) *evidence {
	e := &evidence{failures: map[string]map[string]*record.Failure{}, running: map[string]bool{}}
	for latch, failures := range f.Failures {
		if latch.Pool == pool && latch.Patch == "" {
			e.failures[latch.Hash] = maps.Clone(failures)
		}
	}
	for _, n := range f.Members(pool) {
		e.running[fleet.ConfigHash(n.GetCurrent().GetHash())] = true
	}
	return e
}

// failedAlike says whether an earlier target failed as the subject has. Another node's failure does not count against a config
// that some node runs.
func (e *evidence) failedAlike(s subject, target string) bool {
	for node, failure := range e.failures[target] {
		if symptomOf(failure) == s.symptom && (node == s.node || !e.running[fleet.ConfigHash(target)]) {
			return true
		}
	}
	return false
}
