package fleet

import (
	"cmp"
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Notifications are the receivers, what waits for them, and what they have been told.
type Notifications struct {
	Receivers map[string]*record.Receiver  // by name
	Queues    map[string][]Queued          // by a receiver's id, oldest first
	Announced map[string]*record.Announced // by pool
}

// Queued is a notification in one receiver's queue.
type Queued struct {
	*record.Notification
	// Place orders the queue.
	Place string
}

func newNotifications() Notifications {
	return Notifications{map[string]*record.Receiver{}, map[string][]Queued{}, map[string]*record.Announced{}}
}

// SetReceiver takes in a receiver.
func (n Notifications) SetReceiver(name string, r *record.Receiver) {
	put(n.Receivers, name, r, r == nil)
}

// SetAnnounced takes in what has been told of a pool.
func (n Notifications) SetAnnounced(pool string, a *record.Announced) {
	put(n.Announced, pool, a, a == nil)
}

// SetQueued takes in one place of a receiver's queue.
func (n Notifications) SetQueued(receiverID string, q Queued) {
	queue := n.Queues[receiverID]
	i, found := slices.BinarySearchFunc(queue, q, func(a, b Queued) int { return cmp.Compare(a.Place, b.Place) })
	if found {
		queue = slices.Delete(queue, i, i+1)
	}
	if q.Notification != nil {
		queue = slices.Insert(queue, i, q)
	}
	put(n.Queues, receiverID, queue, len(queue) == 0)
}

// AtRest says, without a look at its nodes, that a pool has no rollout under way, no failure and no slot.
func (f *Fleet) AtRest(pool string) bool {
	return f.finished(pool) && !f.Stepping(pool) && len(f.slots[pool]) == 0 && len(f.Failures[f.Latch(pool)]) == 0
}
