// Package notify tells webhooks of halts, approvals that wait, finished rollouts and stuck nodes.
//
// News is found by comparing a pool with the record of what has been announced of it. The transaction that brings that
// record up to date also puts the notification in each receiver's queue, so news is recorded once whoever finds it. The
// leader alone empties the queues.
package notify

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	// MaxReceivers lets one transaction hold a pool's halt, approval, finished target and finished task for every receiver.
	MaxReceivers = queuedAtOnce / 4
	queuedAtOnce = 64
	// stuckAfter is how long a node may hold its slot in one phase. The alerts allow the same.
	stuckAfter = 30 * time.Minute
)

// comparison brings the record of what has been announced of one pool up to date.
type comparison struct {
	f    *fleet.Fleet
	tx   *state.Tx
	pool string
	// announced is a copy, and is edited.
	announced *record.Announced
	receivers []*record.Receiver
	queued    int
}

// compare takes a nil decision for a pool that is at rest.
func compare(f *fleet.Fleet, tx *state.Tx, pool string, d *rollout.Decision, culprits map[string]*pb.Culprit) (wrote, lacksCulprit bool) {
	before := cmp.Or(f.Notifications.Announced[pool], &record.Announced{})
	c := &comparison{f: f, tx: tx, pool: pool, announced: proto.CloneOf(before)}
	// A restore pauses every pool. Until that ends, the store is learning from its nodes what receivers have heard before.
	if f.Progress[pool].GetPausedBy() == "" || !f.Epoch.Readmitting(tx.Now) {
		c.announced.Epoch = f.Epoch.GetNumber()
	}
	for _, r := range f.Notifications.Receivers {
		if c.announced.GetEpoch() == f.Epoch.GetNumber() && access.Scope(r.GetInfo().GetPools()).Has(pool) {
			c.receivers = append(c.receivers, r)
		}
	}
	c.finishedTarget()
	lacksCulprit = c.halt(d, culprits)
	if d != nil {
		c.finishedTask(d)
		c.approval(d)
		c.stuck(d)
	}
	if proto.Equal(before, c.announced) {
		return false, lacksCulprit
	}
	tx.PutAnnounced(pool, c.announced)
	return true, lacksCulprit
}

// tell words the news only if someone is to hear it.
func (c *comparison) tell(event, node string, word func(words) string) {
	if len(c.receivers) == 0 {
		return
	}
	n := newNotification(event, word(words{c.f, c.pool, c.tx.Now}), c.tx.Now)
	n.Pool, n.Node, n.Epoch = c.pool, node, c.f.Epoch.GetNumber()
	for _, r := range c.receivers {
		c.tx.Enqueue(r.GetId(), n)
	}
	c.queued += len(c.receivers)
}

// newNotification says in the text when it was recorded, since a chat shows only when it arrived.
func newNotification(event, text string, now time.Time) *record.Notification {
	return &record.Notification{
		Id: "msg_" + rand.Text(), Event: event, Time: timestamppb.New(now),
		Text: text + "\nRecorded " + now.UTC().Format("Mon 2 Jan 15:04 MST") + ".",
	}
}

func (c *comparison) finishedTarget() {
	a, progress := c.announced, c.f.Progress[c.pool]
	revision, hash := progress.GetFinishedRevision(), progress.GetFinishedHash()
	if revision == a.GetFinishedRevision() && hash == a.GetFinishedHash() {
		return
	}
	if revision == c.f.Head.Pools[c.pool].GetTargetRevision() { // Otherwise it is left from a deleted pool of this name.
		sameConfig := revision == a.GetFinishedRevision()
		c.tell("updated", "", func(w words) string { return w.finishedTarget(sameConfig) })
	}
	a.FinishedRevision, a.FinishedHash = revision, hash
}

func (c *comparison) finishedTask(d *rollout.Decision) {
	if task := c.f.Task(c.pool); d.Finished && task.ID != "" && task.ID != c.announced.GetTask() {
		c.announced.Task = task.ID
		c.tell("updated", "", func(w words) string { return w.finishedTask(task.Kind) })
	}
}

func (c *comparison) halt(d *rollout.Decision, culprits map[string]*pb.Culprit) (lacksCulprit bool) {
	last := c.announced.GetHalt()
	if d == nil || !d.Halted {
		if last != nil {
			last.Over = true
		}
		return false
	}
	failures := c.f.PoolFailures(c.pool)
	halt := &record.Halt{
		Rollout:   identify(c.f.Head.Pools[c.pool].GetTargetRevision(), c.f.Target(c.pool).GetHash()),
		Tolerated: len(failures) <= d.MaxFailures, Retries: c.f.Progress[c.pool].GetRetries(),
	}
	for _, failure := range failures {
		if failure.GetTime().AsTime().After(halt.GetFailureTime().AsTime()) {
			halt.FailureTime = failure.GetTime()
		}
	}
	if isNewHalt(last, halt) {
		culprit, sought := culprits[c.f.Target(c.pool).GetName()]
		if !sought && len(c.receivers) > 0 {
			return true
		}
		c.tell("halted", "", func(w words) string { return w.halted(culprit) })
	}
	c.announced.Halt = halt
	return false
}

// isNewHalt is false for a later failure of the same batch, and for a pool that stands again where it stood, as after a node
// has joined it and been updated.
func isNewHalt(last, halt *record.Halt) bool {
	failed, lastFailed := halt.GetFailureTime().AsTime(), last.GetFailureTime().AsTime()
	switch {
	case last.GetRollout() != halt.GetRollout():
		return true
	case last.GetOver():
		return !failed.Equal(lastFailed) || halt.GetTolerated() != last.GetTolerated()
	}
	// A node can fail after a retry before anyone has seen the pool go on.
	return halt.GetRetries() != last.GetRetries() && failed.After(lastFailed)
}

func (c *comparison) approval(d *rollout.Decision) {
	if d.Hold != rollout.AwaitingApproval || d.Halted {
		return
	}
	steps := c.f.Steps(c.pool)
	id := identify(d.Step, fmt.Sprint(steps.GetTargetRevision(), steps.GetTargetHash(), "/", c.f.Task(c.pool).ID))
	for _, step := range steps.GetPolicy() { // Other steps begin again from the first.
		id = identify(id, fmt.Sprint(step.GetNodes().GetValue(), step.GetNodes().GetPercent(), step.GetSoak().AsDuration(), step.GetApprove()))
	}
	if id != c.announced.GetApproval() {
		c.announced.Approval = id
		c.tell("approval", "", func(w words) string { return w.approval(d) })
	}
}

// stuck tells of each slot once, for as long as the node holds it.
func (c *comparison) stuck(d *rollout.Decision) {
	before := c.announced.GetStuck() // It is sorted.
	var after []uint64
	fresh := false
	for _, n := range d.Holders() {
		// A node that has changed pool counts in both.
		if granter := c.f.Nodes[n.Name].GetSlot().GetPool(); granter != c.pool && c.f.Head.Pools[granter] != nil {
			continue
		}
		late := d.Overdue(n) || min(c.tx.Now.Sub(n.SlotSince), c.tx.Now.Sub(n.Attempt.Since)) >= stuckAfter
		if !late && len(before) == 0 {
			continue
		}
		id := identify(n.SlotSince.UnixNano(), n.Name)
		if _, told := slices.BinarySearch(before, id); told {
			after = append(after, id)
		} else if late && c.queued+len(c.receivers) <= queuedAtOnce {
			after, fresh = append(after, id), true
			c.tell("stuck", n.Name, func(w words) string { return w.stuck(n) })
		}
	}
	if fresh { // To forget the slots that have ended is worth no write of its own.
		slices.Sort(after)
		c.announced.Stuck = after
	}
}

// identify returns a number that stands for a number and a text. It is stored, and so must not change between releases.
func identify[N int | int32 | int64 | uint64](number N, text string) uint64 {
	h := fnv.New64a()
	fmt.Fprintf(h, "%d %s", number, text)
	return h.Sum64()
}
