package leader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/notify"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	// noteSoakEvery is how much of a soak a change of leader can lose.
	noteSoakEvery = time.Minute
	// orphanGrace is how long nodes have after their next heartbeat to give up on a lost server and find another, before a
	// pool that ignores offline nodes ignores them.
	orphanGrace = time.Minute
)

// Tenure is one server's time as the leader.
type Tenure struct {
	// Fence holds only while it lasts.
	Fence store.Condition
	// Steady is a clock that starts at the wall clock's time, and never jumps.
	Steady func() time.Time

	// behind is set when a pool has more grants to make than one transaction holds.
	behind bool
	// halted is set when a pool has a halt that receivers have yet to be told of.
	halted bool
	// orphaned is when each lease was first seen to be gone with sessions under it.
	orphaned map[int64]time.Time
	// sightings has the last sign of a second machine for each node with a conflict.
	sightings map[string]sighting
}

// Advance puts a pool's next grants and its progress in a transaction. It returns how soon it must be called again even
// if nothing changes, where 0 is never.
func (t *Tenure) Advance(f *fleet.Fleet, tx *state.Tx, pool string) time.Duration {
	if f.Head.Pools[pool] == nil || f.Epoch.GetBeginning() {
		return 0
	}
	tx.Require(t.Fence)
	tx.RequirePool(pool)
	p, steps, steady := f.Rollout(pool, tx.Now), f.Steps(pool), t.Steady()
	timing := p.Progress.Soaking && steps.GetSoakTenure() == t.Fence.Version
	if timing {
		p.Progress.Soaked += steady.Sub(steps.GetSoakTime().AsTime())
	}
	d := rollout.Decide(p, tx.Now)
	news := notify.Record(f, tx, pool, d)
	t.halted = t.halted || news.Halted
	if news.Wrote {
		return 0 // The rest follows in the next transaction.
	}
	if len(d.Forgiven) > 0 {
		for _, latch := range f.Latches(pool) {
			tx.DeleteFailure(latch, d.Forgiven[0])
		}
		return 0
	}
	next := d.Progress
	if d.AwaitsHealth && next.HealthRequest == 0 {
		// The clock keeps the number apart from those of other pools, and from those that a restore has lost.
		next.HealthRequest = max(f.Progress[pool].GetLastHealthRequest()+1, tx.Sequence())
	}
	moved := next != p.Progress || next.Soaking && (!timing || next.Soaked-steps.GetSoaked().AsDuration() >= noteSoakEvery)
	controlPlane := slices.ContainsFunc(d.Grants, func(name string) bool {
		return fleet.IsControlPlane(f.Nodes[name].Node)
	})
	if controlPlane && pool != fleet.Master {
		tx.EditProgress(fleet.Master, claimControlPlane)
	}
	firstOfPatch := p.Task.Kind == rollout.Patch && f.Progress[pool].GetLastPatch() != p.Task.ID &&
		slices.ContainsFunc(d.Grants, func(name string) bool { return fleet.Upgrades(f.Nodes[name].GetAttempt()) })
	if claim := controlPlane && pool == fleet.Master; claim || moved || firstOfPatch || achieves(f, pool, d) {
		tx.EditProgress(pool, func(progress *record.Progress) {
			if claim {
				claimControlPlane(progress)
			}
			if firstOfPatch {
				progress.LastPatch = p.Task.ID
			}
			if note(f, pool, d, progress); !moved {
				return
			}
			progress.Steps = &record.Steps{
				TargetRevision: steps.GetTargetRevision(), TargetHash: steps.GetTargetHash(),
				Reboot: steps.GetReboot(), Patch: steps.GetPatch(), Policy: steps.GetPolicy(),
				Passed: int32(next.Passed), Approved: int32(next.Approved), Soaked: durationpb.New(next.Soaked),
				HealthRequest: next.HealthRequest,
			}
			progress.LastHealthRequest = max(progress.GetLastHealthRequest(), next.HealthRequest)
			if next.Soaking {
				progress.Steps.SoakTime, progress.Steps.SoakTenure = timestamppb.New(steady), t.Fence.Version
			}
		})
	}
	versions := t.grantAll(f, tx, p, d.Grants)
	if d.Finished && f.Followed(pool) {
		versions = f.Pass(versions, pool)
	}
	tx.PutVersions(versions)
	wake := min(Sooner(d.Wake, news.Wake), noteSoakEvery) // A window goes by the wall clock, which may jump.
	if len(d.Grants) == 0 && p.Policy.GetOfflineNodes() == pb.OfflinePolicy_OFFLINE_POLICY_IGNORE {
		wake = Sooner(wake, t.giveUpOrphans(f, tx, pool, steady))
	}
	return wake
}

// RecordHalts records the news of the halts that Advance has come across.
func (t *Tenure) RecordHalts(ctx context.Context, st *state.State) error {
	if !t.halted {
		return nil
	}
	t.halted = false
	return notify.RecordAll(ctx, st)
}

// grantAll grants as many as the transaction holds, and returns the record of versions with theirs.
func (t *Tenure) grantAll(f *fleet.Fleet, tx *state.Tx, p *rollout.Pool, names []string) *record.Versions {
	versions := f.Versions
	for _, name := range names {
		if tx.Full() {
			t.behind = true
			break
		}
		n := f.Nodes[name]
		if n.GetAttempt().GetPackages() != nil {
			tx.RequireVersions()
		}
		if after, allowed := f.Prove(versions, n); allowed {
			versions = after
			grant(f, tx, n, p)
		}
	}
	return versions
}

// claimControlPlane makes the one write that all grants to control-plane nodes share. A pool's version does not keep
// them apart, since they may be in different pools.
func claimControlPlane(master *record.Progress) { master.ControlPlaneGrant++ }

// Sooner returns the shorter of two waits, where 0 is for ever.
func Sooner(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func grant(f *fleet.Fleet, tx *state.Tx, n *fleet.Node, p *rollout.Pool) {
	pool, rec := p.Name, n.Draft()
	rec.Attempt.GrantedIll = new(f.RolloutNode(n, pool)).Ill()
	if rec.GetSlot() == nil {
		rec.Slot = &record.Slot{Pool: pool, Time: timestamppb.New(tx.Now)}
	}
	rec.Attempt.Pool, rec.Attempt.PoolTarget = pool, p.Target.Hash
	rec.Attempt.Target, rec.Attempt.Inventory = f.Want(n), nil
	rec.Attempt.Revision = f.RevisionOf(pool, f.Want(n))
	tx.Record(rec.GetAttempt(), phase.Granted, "")
	tx.PutNode(rec)
}

// note records what a rollout has achieved, which nothing that happens later takes back.
func note(f *fleet.Fleet, pool string, d *rollout.Decision, progress *record.Progress) {
	rec, target := f.Head.Pools[pool], f.Target(pool)
	tried := d.Updated > 0
	proven := d.Step == 0 && tried && (d.TargetFinished || len(rec.GetSpec().GetRollout().GetSteps()) > 0)
	if proven && progress.GetProvenHash() != target.GetHash() {
		progress.ProvenHash, progress.ProvenAt = target.GetHash(), f.History.GetCount()
	}
	if d.Finished {
		fleet.NotePatch(progress, d)
		fleet.EndTask(progress)
	}
	if d.TargetFinished {
		progress.Completed = target
		if tried {
			progress.FinishedRevision, progress.FinishedHash = rec.GetTargetRevision(), fleet.BeyondConfig(target.GetHash())
		}
	}
}

// achieves says whether there is anything new to note.
func achieves(f *fleet.Fleet, pool string, d *rollout.Decision) bool {
	old := f.Progress[pool]
	next := &record.Progress{
		ProvenHash: old.GetProvenHash(), Completed: old.GetCompleted(),
		FinishedRevision: old.GetFinishedRevision(), FinishedHash: old.GetFinishedHash(),
	}
	note(f, pool, d, next)
	return next.GetProvenHash() != old.GetProvenHash() || !proto.Equal(next.GetCompleted(), old.GetCompleted()) ||
		next.GetFinishedRevision() != old.GetFinishedRevision() || next.GetFinishedHash() != old.GetFinishedHash() ||
		d.Finished && fleet.HasTask(old)
}

// giveUpOrphans marks as offline the nodes whose server went away, and which have not come back since.
func (t *Tenure) giveUpOrphans(f *fleet.Fleet, tx *state.Tx, pool string, steady time.Time) (wake time.Duration) {
	if t.orphaned == nil {
		t.orphaned = map[int64]time.Time{}
	}
	overdue := map[string]*fleet.Node{}
	for name, n := range f.Members(pool) {
		if !f.Orphaned(n) {
			continue
		}
		lease := n.GetSession().GetLease()
		if _, seen := t.orphaned[lease]; !seen {
			t.orphaned[lease] = steady
		}
		if left := wire.Heartbeat(len(f.Nodes)) + wire.Spread(len(f.Nodes)) + orphanGrace - steady.Sub(t.orphaned[lease]); left > 0 {
			wake = Sooner(wake, left)
		} else {
			overdue[name] = n
		}
	}
	for _, name := range slices.Sorted(maps.Keys(overdue)) {
		if tx.Full() {
			break
		}
		rec := overdue[name].Draft()
		rec.Session = nil
		tx.PutNode(rec)
	}
	return wake
}

// NoteCompleted records the targets that pools have completed. A new revision calls it first, since a completion that
// the leader had yet to note would otherwise be lost.
func NoteCompleted(ctx context.Context, st *state.State, pools []string) error {
	for some := range slices.Chunk(pools, store.MaxTouches-1) {
		err := st.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			for _, pool := range some {
				if _, d := f.Decide(pool, tx.Now); d.TargetFinished {
					// Only the leader ends a patch that others follow, since it records the versions for them.
					d.Finished = d.Finished && !f.Followed(pool)
					tx.EditProgress(pool, func(progress *record.Progress) { note(f, pool, d, progress) })
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
