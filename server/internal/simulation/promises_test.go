package simulation

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/store"
)

// step is a phase of an attempt.
type step struct {
	attempt string
	phase   pb.Phase
}

type failure struct {
	fleet.Latch
	node string
}

// round is one rollout of one pool.
type round struct {
	pool, steps string
	task        rollout.Task
	revision    int32
	// hash is the target's, which changes with a secret too.
	hash string
}

func roundOf(f *fleet.Fleet, pool string) round {
	rec := f.Head.Pools[pool]
	return round{pool, spell(rec.GetSpec().GetRollout().GetSteps()), f.Task(pool), rec.GetTargetRevision(), f.Target(pool).GetHash()}
}

func spell(steps []*pb.Step) string {
	var spelt []byte
	for _, s := range steps {
		spelt = append(strconv.AppendInt(spelt, int64(s.GetSoak().AsDuration()), 10), byte(s.GetNodes().GetValue()))
	}
	return string(spelt)
}

type approval struct {
	round
	step int32
}

// witness is what the checks remember. They work it out from the commits, and take none of it from the code under test.
type witness struct {
	// said is what nodes have sent, and recorded what has been committed.
	said, recorded map[step]bool
	// before is each node's record before the latest commit.
	before map[string]*fleet.Node
	// failures says of each whether it may be retried.
	failures  map[failure]bool
	approvals map[approval]bool
	// passed is how many steps each round has, and entered when it came to its present one.
	passed  map[round]int
	entered map[round]time.Duration
	// completed has the rounds, without their steps, in which every node that counts has had the target, or the patch.
	completed map[round]bool
	// everProven has the hashes that have passed a pool's steps, and need not again.
	everProven map[fleet.Latch]bool
	// newSlot says whether a node's latest grant took a slot, or found it with one.
	newSlot map[string]bool
	// excused nodes may be out of service with no slot, since an operator took it, or the machine is another one.
	excused map[string]bool
	// vouched is when each node last gave evidence of its health: a healthy answer to a health request left it, or at
	// level 1 a heartbeat of its arrived.
	vouched map[string]time.Duration
	soaks   map[round]*soak
	// wentIll has the last attempt that each node was granted while its record said that it was unhealthy.
	wentIll map[string]string
}

// Relies checks P1.
func (r *run) Relies(node, attempt string, on pb.Phase, to string) {
	if !r.recorded[step{attempt, on}] && !r.forgetful {
		r.Violatef("P1: %s was able to %s before %s of %s was on record", node, to, phase.Name(on), attempt)
	}
}

// checkMachines runs after every event.
func (r *run) checkMachines() {
	for i, name := range r.names {
		truth, rec := r.nodes[i].Truth(), r.before[name]
		for _, hash := range truth.Files {
			if c, known := r.configs[hash]; known && truth.Serving && c.OS != truth.OS {
				r.Violatef("P2: the workloads of %s run on the OS %s with a file of %s", name, truth.OS, hash)
			}
		}
		if flaw := r.configs[truth.Current].Flaw; flaw != sim.Sound {
			r.Violatef("P7: %s kept %s, which %s", name, truth.Current, flaw)
		}
		r.checkPackages(name, truth)
		if r.copies[name] != nil {
			r.checkCopy(name, truth)
			continue
		}
		if rec == nil || rec.GetSlot() != nil {
			continue
		}
		current := r.contentOf(rec.GetCurrent().GetHash())
		whole := current == "" || truth.Files[0] == current && (truth.Files[1] == current || truth.Drifted)
		switch {
		case r.excused[name]:
		case truth.Disrupted:
			r.Violatef("P6: %s is out of service, and holds no slot", name)
		case !whole:
			r.Violatef("P3: %s is on record as running %s, and has the files %v", name, current, truth.Files)
		}
	}
}

func (r *run) checkCommit(f *fleet.Fleet, txn *store.Txn, why cause) {
	if why.kind == byLeader && why.lease != r.leaderLease {
		r.Violatef("the fence: %s wrote as the leader, which it no longer is", why.server.name)
	}
	var granted []*fleet.Node
	for _, item := range txn.Put {
		if name, ok := strings.CutPrefix(item.Key, "fleet/nodes/"); ok {
			old, now := r.before[name], f.Nodes[name]
			if r.before[name] = now; old != nil && r.checkNode(old, now, why) {
				granted = append(granted, now)
			}
		}
	}
	if why.kind == byOperator && f.Nodes[why.node] == nil {
		delete(r.before, why.node)
	}
	for key, retry := range r.failures {
		if _, latched := f.Failures[key.Latch][key.node]; (retry || r.wantsAnother(f, key)) && !latched {
			delete(r.failures, key) // It had nothing left to try.
		}
	}
	for _, pool := range pools {
		r.checkRoster(f, pool)
		if len(f.Members(pool)) == 0 {
			r.forgetApplies()
		}
		if n := f.Nodes[why.node]; why.kind == byOperator || n == nil || n.Pool == pool {
			r.checkPool(f, pool, why)
		}
	}
	for _, n := range granted {
		r.checkGrant(f, n, why)
		r.checkVersions(f, n)
	}
	r.checkInputs(f, granted)
	r.checkKeys(f)
}

// checkNode checks P3 and P6 for one write of a node's record, and says whether that is a grant.
func (r *run) checkNode(old, now *fleet.Node, why cause) (granted bool) {
	name, own := now.GetName(), why.node == now.GetName()
	r.noteTrial(old, now)
	if old.GetSlot() != nil && now.GetSlot() == nil {
		if own && why.kind == byOperator {
			r.excused[name] = true
		} else if !own || !why.ended {
			r.Violatef("P6: %s freed the slot of %s", why.kind, name)
		}
	}
	if now.GetCurrent() != nil && old.GetCurrent().GetHash() != now.GetCurrent().GetHash() && (!own || !why.ended && why.kind != byHello) {
		r.Violatef("P6: %s marked %s as updated", why.kind, name)
	}
	if now.GetPatched() != old.GetPatched() && now.GetPatched() != "" {
		if !own || !why.ended {
			r.Violatef("P6: %s marked %s as patched", why.kind, name)
		}
	}
	if a := now.GetAttempt(); own && why.ended && a.GetPatch() != "" && a.GetPatch() == now.GetPatched() {
		r.keepPatch(name, a.GetId(), a.GetPatch())
	}
	attempt, known := now.GetAttempt(), 0
	if attempt.GetId() == old.GetAttempt().GetId() {
		known = len(old.GetAttempt().GetEvents())
	} else if fleet.IsOpen(old.GetAttempt()) {
		r.recorded[step{old.GetAttempt().GetId(), phase.Abandoned}] = true
	}
	seen := map[pb.Phase]bool{}
	for i, event := range attempt.GetEvents() {
		if seen[event.GetPhase()] {
			r.Violatef("P3: %s of %s is on record twice", phase.Name(event.GetPhase()), attempt.GetId())
		}
		if seen[event.GetPhase()] = true; i >= known {
			granted = granted || event.GetPhase() == phase.Granted
			r.checkEvent(name, attempt, event, why)
		}
	}
	if granted {
		r.newSlot[name] = old.GetSlot() == nil
		if r.newSlot[name] && old.GetReport().GetUnhealthy() != "" {
			r.wentIll[name] = attempt.GetId()
		}
	}
	// A node that has ended an attempt of its own, with a grant, has left behind whatever it was excused for.
	sameMachine := r.copies[name] == nil && !r.scrappedIn[attempt.GetId()] && string(now.GetKeyDigest()) == r.keys[name]
	if why.ended && sameMachine && now.GetSlot() == nil && seen[phase.Granted] && known < len(attempt.GetEvents()) {
		delete(r.excused, name)
	}
	return granted
}

func (r *run) checkEvent(name string, attempt *record.Attempt, event *record.Event, why cause) {
	this := step{attempt.GetId(), event.GetPhase()}
	r.recorded[this] = true
	r.Logf("etcd", "%s of %s for %s, by %s: %s", phase.Name(this.phase), this.attempt, attempt.GetTarget().GetName(), why.kind, event.GetMessage())
	ofTarget := failure{fleet.Latch{Pool: attempt.GetPool(), Hash: cmp.Or(attempt.GetPoolTarget(), attempt.GetTarget().GetHash())}, name}
	key := ofTarget
	if attempt.GetPatch() != "" {
		key = failure{fleet.Latch{Pool: attempt.GetPool(), Patch: attempt.GetPatch()}, name}
	}
	switch _, again := r.failures[key]; {
	case this.phase == phase.Granted && why.kind == byLeader, this.phase == phase.Abandoned:
	case !r.said[this]:
		r.Violatef("P3: %s of %s is on record, and the node never said so", phase.Name(this.phase), this.attempt)
	case event.GetReason() == pb.FailureReason_FAILURE_REASON_RELEASED:
	case event.GetReason() == pb.FailureReason_FAILURE_REASON_STILL_UNHEALTHY:
	case this.phase == phase.Failed:
		r.failures[key] = event.GetReason() == pb.FailureReason_FAILURE_REASON_UNCONFIRMED && !again
		r.failedOn[key] = attempt.GetTarget().GetHash()
	case this.phase == phase.Done:
		delete(r.failures, key)
		delete(r.failures, ofTarget)
		if attempt.GetPoolTarget() == "" { // It cost nothing, and so had no grant.
			r.forgive(name)
		}
	}
}
