package notify

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	// MaxWaiting is how many notifications may wait for one receiver. Past that, the oldest are dropped.
	MaxWaiting = 1000
	// The pause after a failed delivery doubles from the first to the longest.
	firstPause, longestPause = time.Second, 30 * time.Second
	// commitPause is the pause after a write that failed.
	commitPause = 250 * time.Millisecond
)

// sender is the leader's part. Its writes are fenced.
type sender struct {
	state *state.State
	fence store.Condition
	log   *slog.Logger
}

// Deliver empties the queues until ctx ends. Each receiver has a goroutine of its own, so that none waits for another.
func Deliver(ctx context.Context, st *state.State, fence store.Condition, log *slog.Logger) {
	s := sender{st, fence, log}
	changed, stopWatching := st.WatchQueues()
	defer stopWatching()
	var workers sync.WaitGroup
	defer workers.Wait()
	// The last leader may have delivered what a mirror that lags still has in a queue.
	for st.Sync(ctx) != nil {
		if !backoff.Sleep(ctx, commitPause) {
			return
		}
	}
	stops := map[string]context.CancelFunc{} // by a receiver's id
	for ctx.Err() == nil {
		var receivers map[string]*record.Receiver
		st.Peek(func(f *fleet.Fleet) { receivers = byID(f) })
		maps.DeleteFunc(stops, func(id string, stop context.CancelFunc) bool {
			if receivers[id] == nil {
				stop()
			}
			return receivers[id] == nil
		})
		for id, r := range receivers {
			if stops[id] == nil {
				life, stop := context.WithCancel(ctx)
				stops[id] = stop
				workers.Go(func() { s.serve(life, r) })
			}
		}
		s.commit(ctx, prune)
		await(ctx, changed)
	}
}

func byID(f *fleet.Fleet) map[string]*record.Receiver {
	receivers := map[string]*record.Receiver{}
	for _, r := range f.Notifications.Receivers {
		receivers[r.GetId()] = r
	}
	return receivers
}

func await(ctx context.Context, changed <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-changed:
	}
}

// prune takes out of one queue what will not be sent: all that a deleted receiver has left or a restore has brought back,
// and the oldest of too many.
func prune(f *fleet.Fleet, tx *state.Tx) {
	receivers := byID(f)
	for id, queue := range f.Notifications.Queues {
		r, dropped := receivers[id], int64(0)
		for i, q := range queue[:min(len(queue), queuedAtOnce)] {
			if r == nil || q.GetEpoch() != f.Epoch.GetNumber() {
				tx.Dequeue(id, q)
			} else if len(queue)-i > MaxWaiting {
				tx.Dequeue(id, q)
				dropped++
			}
		}
		if dropped > 0 {
			editStatus(f, tx, r, func(info *pb.Receiver) { info.DroppedCount += dropped })
		}
		if tx.Writes() > 0 {
			return
		}
	}
}

// serve posts one receiver's notifications in order, each until it is taken.
func (s sender) serve(ctx context.Context, r *record.Receiver) {
	changed, stopWatching := s.state.WatchQueues()
	defer stopWatching()
	log := s.log.With("receiver", r.GetInfo().GetName())
	for pause := firstPause; ctx.Err() == nil; {
		var next fleet.Queued
		s.state.Peek(func(f *fleet.Fleet) {
			if queue := f.Notifications.Queues[r.GetId()]; len(queue) > 0 && queue[0].GetEpoch() == f.Epoch.GetNumber() {
				next = queue[0]
			}
		})
		if next.Notification == nil {
			await(ctx, changed)
			continue
		}
		switch err := post(ctx, r, next.Notification); {
		case err == nil:
			pause = firstPause
			s.noteDelivery(ctx, r, next)
		case ctx.Err() == nil:
			if pause == firstPause {
				log.Warn("cannot deliver a notification; trying again until it is taken", "reason", err)
			}
			s.noteFailure(ctx, r, err)
			backoff.Sleep(ctx, pause)
			pause = min(2*pause, longestPause)
		}
	}
}

func (s sender) noteDelivery(ctx context.Context, r *record.Receiver, q fleet.Queued) {
	s.commit(ctx, func(f *fleet.Fleet, tx *state.Tx) {
		tx.Dequeue(r.GetId(), q)
		editStatus(f, tx, r, func(info *pb.Receiver) {
			info.DeliveryTime, info.Failure, info.FailureTime = timestamppb.New(tx.Now), "", nil
		})
	})
}

// noteFailure writes nothing for a receiver that fails as it did before.
func (s sender) noteFailure(ctx context.Context, r *record.Receiver, failure error) {
	s.commit(ctx, func(f *fleet.Fleet, tx *state.Tx) {
		editStatus(f, tx, r, func(info *pb.Receiver) {
			if info.Failure = failure.Error(); info.GetFailureTime() == nil {
				info.FailureTime = timestamppb.New(tx.Now)
			}
		})
	})
}

// editStatus changes the description of a receiver that still exists, and writes it if it then differs.
func editStatus(f *fleet.Fleet, tx *state.Tx, r *record.Receiver, edit func(*pb.Receiver)) {
	before := f.Notifications.Receivers[r.GetInfo().GetName()]
	if before.GetId() != r.GetId() {
		return
	}
	after := proto.CloneOf(before)
	if edit(after.GetInfo()); !proto.Equal(before, after) {
		tx.PutReceiver(after)
	}
}

// commit tries until the change is made or ctx ends, so that trouble with etcd makes no notification go out twice.
func (s sender) commit(ctx context.Context, change func(*fleet.Fleet, *state.Tx)) {
	for said := false; ; {
		_, err := s.state.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			tx.Require(s.fence)
			change(f, tx)
			return nil
		})
		if err == nil || !backoff.Sleep(ctx, commitPause) {
			return
		}
		if !said && !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrFull) {
			said = true
			s.log.Warn("cannot update the queue of notifications", "error", err)
		}
	}
}
