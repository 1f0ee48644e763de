package update

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 10 * time.Second
	// lastHealthRetry is lower, because the node is out of service while it waits.
	lastHealthRetry = 2 * time.Second
	// briefly is the wait at which the guard stops trying.
	briefly = 2 * time.Second
	// checkpointEvery is how much of a step's elapsed time a crash can lose.
	checkpointEvery = 2 * time.Second
)

// deadline is one of the policy's limits.
type deadline struct {
	name string
	of   func(*pb.RolloutPolicy) *durationpb.Duration
}

var (
	drainTimeout   = deadline{"drainTimeout", (*pb.RolloutPolicy).GetDrainTimeout}
	healthTimeout  = deadline{"healthTimeout", (*pb.RolloutPolicy).GetHealthTimeout}
	confirmTimeout = deadline{"confirmTimeout", (*pb.RolloutPolicy).GetConfirmTimeout}
)

// policyOf returns the part of an assignment that an attempt needs when there is no server.
func policyOf(assigned *pb.Assignment) []byte {
	data, _ := proto.Marshal(&pb.Assignment{Rollout: assigned.GetRollout(), Disruption: assigned.GetDisruption(), ServerDrains: assigned.GetServerDrains()}) // It was unmarshalled.
	return data
}

// policy returns the server's latest word, so that the operator can shorten or lengthen a wait, or else the journal's.
func (u *Updater) policy(a journal.Attempt) *pb.Assignment {
	if assigned, _ := u.Link.Assignment(); assigned != nil {
		return assigned
	}
	return storedPolicy(a)
}

func storedPolicy(a journal.Attempt) *pb.Assignment {
	stored := &pb.Assignment{}
	_ = proto.Unmarshal(a.Policy, stored) // If it is damaged, every limit is 0, and the attempt is rolled back.
	return stored
}

func (u *Updater) limit(a journal.Attempt, t deadline) time.Duration {
	return t.of(u.policy(a).GetRollout()).AsDuration()
}

// within runs work until the step has used up a timeout, counting what it used before a restart. Time does not count while
// paused says so, unless that is nil. If time runs out, the error says so, and has work's as its cause.
func (u *Updater) within(ctx context.Context, a journal.Attempt, t deadline, paused func() bool, work func(context.Context) error) error {
	inner, stop := context.WithCancel(ctx)
	used, last := a.Elapsed, u.Clock.Now()
	var expired time.Duration
	stopClock := u.Clock.Tick(func(first bool) time.Duration {
		limit, now := u.limit(a, t), u.Clock.Now()
		if !first && (paused == nil || !paused()) {
			used += now.Sub(last)
		}
		if last = now; !first {
			u.Journal.Note(func(s *journal.State) { s.Attempt.Elapsed = used })
		}
		if used >= limit {
			expired = max(limit, 1)
			stop()
		}
		return min(limit-used, checkpointEvery)
	})
	err := work(inner)
	stop()
	stopClock()
	if err != nil && expired > 0 && !errors.Is(err, host.ErrRebooted) {
		return fmt.Errorf("%w (%s of %s is up)", err, t.name, expired)
	}
	return err
}

// retry calls try until it succeeds or ctx ends. It then returns the last error that was not caused by that end.
func (u *Updater) retry(ctx context.Context, longest time.Duration, try func() error, failed func(error)) error {
	var last error
	for wait := firstRetry; ; wait = min(2*wait, longest) {
		err := try()
		if err == nil || errors.Is(err, host.ErrRebooted) {
			return err
		}
		if ctx.Err() == nil {
			failed(err)
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if u.brief && wait >= briefly || !u.Clock.Sleep(ctx, shortened(wait, err, u.Clock.Now())) {
			return last
		}
	}
}

// shortened ends a wait at the moment when the unit that an error names will have been up for long enough.
func shortened(wait time.Duration, err error, now time.Time) time.Duration {
	if fault, ok := errors.AsType[activate.Fault](err); ok && !fault.Until.IsZero() {
		return min(wait, fault.Until.Sub(now))
	}
	return wait
}

// insist is retry that reports each failure to the server.
func (u *Updater) insist(ctx context.Context, problem pb.Problem, want journal.Ref, try func() error) error {
	return u.retry(ctx, lastRetry, try, u.reporter(problem, want))
}

// reporter returns a function that makes an error the node's report.
func (u *Updater) reporter(problem pb.Problem, want journal.Ref) func(error) {
	return func(cause error) {
		report := journal.Report{Problem: problem, Config: want.Name, Hash: want.Hash, Message: u.tidy(u.describe(cause)), Hook: hooks.Behind(cause)}
		if s, _ := u.Journal.Read(); s.Report != report {
			u.Log.Warn("trying again", "problem", problem, "error", report.Message)
			u.Journal.Note(func(s *journal.State) {
				if s.Report = report; problem == pb.Problem_PROBLEM_ROLLBACK_FAILING {
					u.noteFailedUnit(s, cause, true)
				}
			})
		}
	}
}

// timeout is context.WithTimeout by the updater's clock.
func (u *Updater) timeout(ctx context.Context, d time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := u.Clock.Tick(func(first bool) time.Duration {
		if first && d > 0 {
			return d
		}
		cancel()
		return 0
	})
	return ctx, func() { cancel(); stop() }
}
