// Package rollout decides who may go next, and says why the others may not.
//
// It is a function of its arguments: it does no I/O, reads no clock and starts no goroutine. It only ever hands out
// slots. They are freed by acknowledgements, never here.
package rollout

import (
	"slices"
	"time"
)

// Reason is a pool's situation in one word.
type Reason string

// The reasons.
const (
	NoTarget         Reason = "ReleaseIncomplete"
	Complete         Reason = "AllNodesDone"
	Halted           Reason = "Halted"
	Paused           Reason = "Paused"
	AheadOfBackup    Reason = "AheadOfBackup"
	Retrying         Reason = "Retrying"
	RollingOut       Reason = "RollingOut"
	WaitingForPools  Reason = "WaitingForPools"
	NodesUnhealthy   Reason = "NodesUnhealthy"
	Soaking          Reason = "Soaking"
	AwaitingApproval Reason = "AwaitingApproval"
	OutsideWindow    Reason = "OutsideWindow"
	NodesOffline     Reason = "NodesOffline"
	NodesNotReady    Reason = "NodesNotReady"
	NodesBlocked     Reason = "NodesBlocked"
	NodesPostponed   Reason = "NodesPostponed"
	NodesCloned      Reason = "NodesCloned"
	WaitingForNodes  Reason = "WaitingForNodes"
)

// Decision is who may go next, and where the pool stands.
type Decision struct {
	// Grants names the nodes that may have a slot now, in order.
	Grants []string
	// Forgiven names the nodes that may try again and have nothing left to try: they failed to repair drift that is now gone.
	Forgiven []string
	// Progress is the pool's from now on. The grants depend on it.
	Progress Progress
	Reason   Reason
	// Hold is the part of the policy that the rollout waits for, if any.
	Hold Reason
	// Halted means that the rollout does not go on until someone retries or changes the target.
	Halted bool
	// Finished means that the pool is complete and has passed its steps, so that those which come after it may go.
	Finished bool
	// TargetFinished is Finished, but for a patch that waits.
	TargetFinished bool
	// PatchPassed means that it has finished a patch, and that some nodes had new versions to show.
	PatchPassed bool
	// Step is the one that the rollout is at, counted from 1, or 0 past the last. Approvable says whether it takes an approval.
	Step       int
	Approvable bool
	// AwaitsHealth means that the step's soak has had its time, and canaries have yet to answer the health request. If the
	// progress has no request, the leader must make one.
	AwaitsHealth bool
	// Wake is how soon time alone changes the decision. 0 is never.
	Wake time.Duration

	Limit, MaxFailures, Updated, Updating, Offline, Blocked, Held int

	pool   *Pool
	census *census
	gate   *gate
	step   step
	now    time.Time
}

// Decide looks at a pool at one moment. The time opens and closes windows, and says how long things have taken.
func Decide(p *Pool, now time.Time) *Decision {
	c := count(p)
	d := &Decision{
		Limit: max(of(p.MaxUnavailable, c.size), 1), MaxFailures: of(p.Policy.GetMaxFailures(), c.size), Forgiven: slices.Sorted(slices.Values(c.forgiven)),
		Updated: c.updated, Updating: len(c.holders) - len(p.Movers), Offline: c.offline, Blocked: len(c.blocked), Held: len(c.held),
		pool: p, census: c, now: now,
	}
	d.Progress, d.step = p.climb(c)
	d.Step, d.Approvable = d.step.number, d.step.unapproved
	d.AwaitsHealth = len(d.step.silent) > 0
	// Failures that the pool put up with on the way still keep it from completing.
	d.Halted = len(c.unforgiven) > d.MaxFailures || c.failed > 0 && c.updated+c.ignored+c.failed == c.size
	d.gate = newGate(p, c, d, d.step, now)
	d.Grants = d.gate.admit(c.ready)
	d.Hold, d.Reason = d.hold(), Complete
	complete := p.Target != (Ref{}) && c.complete()
	if !complete || (p.PatchWaits || p.follows()) && len(p.Nodes) > 0 {
		d.Reason = d.reason()
	}
	d.TargetFinished = complete && !d.Halted && (len(p.Nodes) == 0 || c.size > 0 && (d.Step == 0 || c.size == c.spared))
	d.Finished = d.TargetFinished && d.Reason == Complete
	d.PatchPassed = d.Finished && p.Task.Kind == Patch && len(c.arrived) > 0
	if d.Progress.Soaking {
		d.Wake = d.step.left
	} else if d.waiting(forWindow) != nil {
		d.Wake = d.gate.opens.Sub(now)
	}
	return d
}

// waiting returns the nodes that are ready, and wait for one thing.
func (d *Decision) waiting(w wait) (nodes []*Node) {
	if w == forWindow && d.gate.opens.IsZero() {
		return nil
	}
	for _, n := range d.census.ready {
		if d.gate.holds(n) == w {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (d *Decision) hold() Reason {
	switch s := d.step; {
	case d.gate.outdated:
		return AheadOfBackup
	case len(d.pool.Upstream) > 0 && len(d.census.pending) > 0, d.pool.follows() && len(d.pool.Nodes) > 0 && d.census.complete():
		return WaitingForPools
	case len(s.unhealthy) > 0:
		return NodesUnhealthy
	case s.left > 0 || len(s.away) > 0 || len(s.silent) > 0:
		return Soaking
	case s.unapproved:
		return AwaitingApproval
	case s.number > 0 && !s.reached && len(d.census.pending) == 0 && d.census.ignored > 0 && d.census.updated > 0:
		return NodesOffline
	case d.waiting(forWindow) != nil:
		return OutsideWindow
	}
	return ""
}

func (d *Decision) reason() Reason {
	p, c := d.pool, d.census
	switch {
	case p.Target == Ref{}:
		return NoTarget
	case d.Halted:
		return Halted
	case p.paused():
		return Paused
	case d.gate.stopped:
		return Retrying
	case len(c.holders)+len(d.Grants) > 0:
		return RollingOut
	case d.Hold != "":
		return d.Hold
	}
	return d.obstacle()
}

// obstacle says which nodes a pool waits for when no slot is taken, and nothing in the policy holds it.
func (d *Decision) obstacle() Reason {
	c, g := d.census, d.gate
	// With no slot taken, a limit can be used up only by nodes that are away.
	limited := g.others.used >= d.Limit || d.waiting(forZone) != nil && len(g.others.byZone) > 0
	switch {
	case slices.ContainsFunc(c.conflicted, func(n *Node) bool { return n.Identity == TwoMachines }):
		return NodesCloned
	case limited && len(c.notReady) > 0:
		return NodesNotReady
	case limited:
		return NodesOffline
	case d.crowdedOut():
		return NodesUnhealthy
	case len(c.blocked) > 0:
		return NodesBlocked
	case len(c.fetching)+len(c.conflicted) > 0, d.pool.PatchWaits && c.complete(), d.waiting(forControlPlane) != nil:
		return WaitingForNodes
	case len(c.postponing) > 0:
		return NodesPostponed
	}
	return NodesOffline
}

// crowdedOut says whether ill nodes take up room that healthy nodes wait for.
func (d *Decision) crowdedOut() bool {
	g := d.gate
	return len(g.ill) > 0 && slices.ContainsFunc(d.census.ready, func(n *Node) bool {
		w := g.holds(n)
		return !n.Ill() && (w == forSlot || w == forZone && len(g.all.byZone) > 0)
	})
}
