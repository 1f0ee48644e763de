package update

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	askEvery = 500 * time.Millisecond
	// waitIsFailure is how long pods may take to terminate, or the kubelet to get ready, before that is reported.
	waitIsFailure = 90 * time.Second
)

// tryDrain has the server evict the node's pods, if it has any, and then runs the hooks, which may stop what pods need.
func (u *Updater) tryDrain(ctx context.Context, a journal.Attempt) error {
	if u.policy(a).GetServerDrains() {
		if err := u.Journal.Update(func(s *journal.State) { s.Attempt.Cordoned = true }); err != nil {
			return err
		}
		if err := u.ask(ctx, &pb.DrainRequest{Attempt: a.ID}); err != nil {
			return err
		}
	}
	return u.hooks(a).RunAll(ctx, hooks.Drain)
}

func (u *Updater) tryUndrain(ctx context.Context, a journal.Attempt) error {
	if !a.Drained {
		return nil
	}
	ctx, cancel := u.timeout(ctx, u.limit(a, drainTimeout))
	defer cancel()
	if err := u.hooks(a).RunAll(ctx, hooks.Undrain); err != nil || !a.Cordoned && !u.policy(a).GetServerDrains() {
		return err
	}
	return u.ask(ctx, &pb.DrainRequest{Attempt: a.ID, Undo: true})
}

// ask repeats a request until the server's part is done or failing. To be between two sessions is neither.
func (u *Updater) ask(ctx context.Context, req *pb.DrainRequest) error {
	for began := u.Clock.Now(); ; {
		progress, err := u.Link.Drain(ctx, req)
		if progress.GetDone() {
			return nil
		} else if err == nil {
			err = errors.New(progress.GetMessage())
		}
		if progress.GetFailing() || u.Clock.Now().Sub(began) > waitIsFailure || !u.Clock.Sleep(ctx, askEvery) {
			return err
		}
	}
}
