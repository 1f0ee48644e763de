package simulation

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

var pools = []string{"first", "second"}

// The window is open for the first 15 s of the run, as the servers' clocks have it.
const windowLength = 15 * time.Second

func (r *run) newConfig(flaw sim.Flaw) string {
	hash := "c" + strconv.Itoa(len(r.hashes))
	c := sim.Config{OS: sim.Factory, Flaw: flaw, Cost: sim.Pick(r.World, pb.Cost_COST_WRITE, pb.Cost_COST_RESTART, pb.Cost_COST_DRAIN, pb.Cost_COST_REBOOT)}
	if flaw == sim.Panics || r.OneIn(4) {
		c.OS = hash
	}
	if flaw != sim.Sound && c.Cost == pb.Cost_COST_WRITE || flaw == sim.StopsDaemon {
		c.Cost = pb.Cost_COST_REBOOT
	}
	c.Tool = r.mirror != nil && r.OneIn(2)
	r.configs[hash], r.hashes = c, append(r.hashes, hash)
	return hash
}

func (r *run) newSpec(pool string) *pb.PoolSpec {
	amount := func() *pb.Amount {
		return sim.Pick(r.World, &pb.Amount{Value: 1}, &pb.Amount{Value: 1}, &pb.Amount{Value: 2}, &pb.Amount{Value: 50, Percent: true})
	}
	policy := &pb.RolloutPolicy{DrainTimeout: durationpb.New(20 * time.Second), HealthTimeout: durationpb.New(10 * time.Second), ConfirmTimeout: durationpb.New(15 * time.Second)}
	for _, maybe := range []func(){
		func() { policy.MaxFailures = amount() },
		func() { policy.OfflineNodes = pb.OfflinePolicy_OFFLINE_POLICY_IGNORE },
		func() { policy.Drift = pb.DriftPolicy_DRIFT_POLICY_REPAIR },
		func() { policy.OrderBy = "order" },
		func() { policy.After = pools[:slices.Index(pools, pool)] },
		func() {
			policy.Topology = &pb.Topology{Label: "zone", MaxUnavailable: &pb.Amount{Value: 1}, OneAtATime: r.OneIn(2)}
		},
		func() {
			policy.Steps = []*pb.Step{{Nodes: &pb.Amount{Value: 1}, Soak: durationpb.New(r.Within(15 * time.Second))}}
		},
		func() { policy.Steps = append(policy.Steps, &pb.Step{Nodes: amount(), Approve: true}) },
	} {
		if r.OneIn(4) {
			maybe()
		}
	}
	if r.mirror != nil && len(policy.GetSteps()) == 0 && r.OneIn(3) { // Patches need steps more often, since they first wait for the target's.
		policy.Steps = []*pb.Step{{Nodes: &pb.Amount{Value: 1}, Soak: durationpb.New(r.Within(2 * time.Second))}}
	}
	if r.withInputs && len(policy.GetSteps()) == 0 && r.OneIn(2) { // With no soak, nothing but its count of canaries holds a step.
		policy.Steps = []*pb.Step{{Nodes: &pb.Amount{Value: 1}}}
	}
	if r.Fault(8) {
		policy.Windows = []*pb.Window{{Start: "00:00", Length: durationpb.New(windowLength)}}
	}
	return &pb.PoolSpec{Name: pool, NodeSelector: "pool=" + pool, MaxUnavailable: amount(), Rollout: policy}
}

func (r *run) newLabels() map[string]string {
	return map[string]string{
		"pool": sim.Pick(r.World, pools[0], pools[1], pools[1]), "zone": sim.Pick(r.World, "x", "y"), "order": sim.Pick(r.World, "1", "2"),
	}
}

// act runs an operator's command on some server that is up. It may be lost with that server.
func (r *run) act(what, node string, then func(), do func(o operate.Operator) error) {
	if s := sim.Pick(r.World, r.servers...); s.lease != 0 {
		s.later(0, func() {
			s.update(cause{kind: byOperator, node: node, then: func() {
				if r.Logf("operator", "%s %s", what, node); then != nil {
					then()
				}
			}}, func(f *fleet.Fleet, tx *state.Tx) error { return do(operate.Operator{Name: "ann", Fleet: f, Tx: tx}) }, func(error) {})
		})
	}
}

func (r *run) onNode(what, name string, then func(), do func(operate.Operator, *fleet.Node) error) {
	r.act(what, name, then, func(o operate.Operator) error {
		if n := o.Fleet.Nodes[name]; n != nil {
			return do(o, n)
		}
		return nil
	})
}

// revise is what an apply makes of a pool's new target or spec.
func (r *run) revise(f *fleet.Fleet, tx *state.Tx, edit func(*record.Catalog)) {
	catalog, number := &record.Catalog{}, f.Head.Number+1
	proto.Merge(catalog, f.Head.Catalog)
	edit(catalog)
	for _, pool := range catalog.GetPools() {
		if r.withInputs {
			pool.Needs = needs
		}
		if pool.GetTarget().GetHash() != f.Head.Pools[pool.GetSpec().GetName()].GetTarget().GetHash() {
			pool.TargetRevision = number
		}
	}
	digest := strconv.Itoa(len(r.blobs))
	r.blobs[digest] = catalog
	tx.PutRevision(f.Head, &record.Revision{Info: &pb.Revision{Number: number}, Catalog: &pb.Blob{Digest: digest}})
	tx.Mark()
}

func target(pool, hash string) *pb.RenderedRef {
	return &pb.RenderedRef{Name: "rendered-" + pool + "-" + hash, Hash: hash}
}

func (r *run) apply(what string, edit func(*record.Catalog)) {
	r.act(what, "", nil, func(o operate.Operator) error { r.revise(o.Fleet, o.Tx, edit); return nil })
}

func (r *run) retarget(hash string, some ...string) {
	r.apply("applies "+hash+" "+string(r.configs[hash].Flaw)+" to "+some[0]+" and on", func(c *record.Catalog) {
		for _, pool := range c.GetPools() {
			if name := pool.GetSpec().GetName(); slices.Contains(some, name) {
				pool.Target = target(name, hash)
			}
		}
	})
}

// join is a machine's first, or one after it was deleted or reinstalled.
func (r *run) join(name string) {
	labels := r.newLabels()
	r.act("lets in", name, nil, func(o operate.Operator) error {
		rec := o.Tx.NewNode(name, labels, []byte(r.keys[name]))
		if old := o.Fleet.Nodes[name]; old != nil && string(old.GetKeyDigest()) == r.keys[name] {
			return nil
		} else if old != nil {
			rec = proto.CloneOf(old.Node)
			fleet.ForgetMachine(rec)
			o.Tx.RetireKey(old.Node)
			rec.KeyDigest = []byte(r.keys[name])
		}
		o.Tx.PutNode(rec)
		return nil
	})
}

func (r *run) approve(pool string) {
	var approved approval
	r.act("approves "+pool, "", func() { r.approvals[approved] = true }, func(o operate.Operator) (err error) {
		approved.round = roundOf(o.Fleet, pool)
		approved.step, err = o.Approve(&pb.ApprovePoolRequest{Name: pool})
		return err
	})
}

func (r *run) retry(pool string) {
	var forgotten []failure
	r.act("retries "+pool, "", func() {
		for _, key := range forgotten {
			delete(r.failures, key)
		}
	}, func(o operate.Operator) error {
		forgotten = nil
		for _, latch := range o.Fleet.Latches(pool) {
			failed := slices.Sorted(maps.Keys(o.Fleet.Failures[latch]))
			if len(failed) > 0 {
				o.Forget(latch, failed)
			}
			for _, name := range failed {
				forgotten = append(forgotten, failure{latch, name})
			}
		}
		return nil
	})
}

// command is one of all that an operator can do, at random.
func (r *run) command() {
	pool, name, force := sim.Pick(r.World, pools...), sim.Pick(r.World, r.names...), r.OneIn(3)
	excuse := func() { r.excused[name] = true }
	onPool := func(what string, do func(operate.Operator, string)) {
		r.act(what+" "+pool, "", nil, func(o operate.Operator) error { do(o, pool); return nil })
	}
	onNode := func(what string, then func(), do func(operate.Operator, *fleet.Node)) {
		r.onNode(what, name, then, func(o operate.Operator, n *fleet.Node) error { do(o, n); return nil })
	}
	switch r.IntN(22) {
	case 0, 1, 2:
		r.retarget(r.newConfig(sim.Sound), sim.Pick(r.World, pools, pools, []string{pool})...)
	case 3, 4:
		r.retarget(r.newConfig(sim.Pick(r.World, sim.Unhealthy, sim.Firewall, sim.StopsDaemon, sim.Panics, sim.Spoils)), sim.Pick(r.World, pools, []string{pool})...)
	case 5, 6:
		r.retarget(r.hashes[max(len(r.hashes)-1-r.IntN(3), 0)], sim.Pick(r.World, pools, []string{pool})...)
	case 7:
		spec := r.newSpec(pool)
		r.apply("changes the policy of "+pool+" to "+r.describe(spec), func(c *record.Catalog) { c.Pools[slices.Index(pools, pool)].Spec = spec })
	case 8:
		onPool("pauses", operate.Operator.Pause)
		r.After(r.Within(20*time.Second), func() { onPool("resumes", operate.Operator.Resume) })
	case 9, 10:
		r.approve(pool)
	case 11:
		r.retry(pool)
	case 12:
		req := &pb.RebootPoolRequest{Name: pool, IfRequired: r.OneIn(2), Cancel: force}
		r.act("reboots "+r.describe(req), "", nil, func(o operate.Operator) error { return o.Reboot(req) })
	case 13, 14, 15:
		req := &pb.LabelNodeRequest{Set: r.newLabels(), Force: true}
		if r.OneIn(6) {
			req.Set["pool"] = "none"
		}
		onNode("moves to "+req.GetSet()["pool"], nil, func(o operate.Operator, n *fleet.Node) { _ = o.Label(n, req) })
	case 16:
		var latches []fleet.Latch
		r.onNode("retries", name, func() {
			for _, latch := range latches {
				if _, failed := r.failures[failure{latch, name}]; failed {
					r.failures[failure{latch, name}] = true
				}
			}
		}, func(o operate.Operator, n *fleet.Node) error {
			latches = o.Fleet.Latches(n.Pool)
			return o.Retry(n)
		})
	case 17:
		r.onNode("skips the drain of", name, nil, operate.Operator.SkipDrain)
	case 18:
		onNode("holds", nil, operate.Operator.Hold)
		r.After(r.Within(30*time.Second), func() { onNode("unholds", nil, operate.Operator.Unhold) })
	case 19, 20:
		onNode("releases", nil, func(o operate.Operator, n *fleet.Node) { o.Release(n, force) })
		r.After(r.Within(30*time.Second), func() { onNode("unholds", nil, operate.Operator.Unhold) })
	case 21:
		r.onNode("deletes", name, excuse, func(o operate.Operator, n *fleet.Node) error { return o.Delete(n, force) })
		r.After(r.Within(30*time.Second), func() { r.join(name) })
	}
}

// describe spells a message only for a trace, since that is slow.
func (r *run) describe(m interface{ String() string }) string {
	if r.Trace == nil {
		return ""
	}
	return m.String()
}

// tidy does what an operator would who wants the rollouts to end. It touches no machine, and frees only the slot of one that was scrapped.
func (r *run) tidy(f *fleet.Fleet) {
	r.mendInputs(f)
	if r.mirror != nil {
		r.mirror.Oldest = sim.NewMirror().Oldest
	}
	for i, pool := range pools {
		if patch := f.Progress[pool].GetPatch(); patch != nil && patch.GetUndo() == "" && len(f.PoolFailures(pool)) > 0 {
			undo := r.OneIn(2)
			r.patch(&pb.PatchPoolsRequest{Pools: []string{pool}, Undo: undo, Cancel: !undo})
		}
		if spec := f.Head.Pools[pool].GetSpec(); len(spec.GetRollout().GetWindows()) > 0 {
			r.apply("drops the window of "+pool, func(c *record.Catalog) { c.Pools[i].Spec.Rollout.Windows = nil })
		}
		if r.configs[f.Head.Pools[pool].GetTarget().GetHash()].Flaw != sim.Sound {
			r.retarget(r.newConfig(sim.Sound), pool)
		} else if len(f.PoolFailures(pool)) > 0 {
			r.retry(pool)
		}
		if f.Progress[pool].GetPausedBy() != "" {
			r.act("resumes "+pool, "", nil, func(o operate.Operator) error { o.Resume(pool); return nil })
		}
		if f.Stepping(pool) {
			r.approve(pool)
		}
	}
	for _, name := range r.names {
		switch n := f.Nodes[name]; {
		case n == nil || string(n.GetKeyDigest()) != r.keys[name]:
			r.join(name)
		case r.scrapped[name] && n.GetSlot() != nil && n.GetConflict() != nil && !f.Connected(n):
			r.onNode("releases", name, nil, func(o operate.Operator, n *fleet.Node) error { o.Release(n, true); return nil })
		case n.Pool == "" || n.GetHeldBy() != "":
			req := &pb.LabelNodeRequest{Set: map[string]string{"pool": pools[0]}}
			r.onNode("brings back", name, nil, func(o operate.Operator, n *fleet.Node) (err error) {
				if n.Pool == "" {
					err = o.Label(n, req)
				} else {
					o.Unhold(n)
				}
				return err
			})
		}
	}
}
