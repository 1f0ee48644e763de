package update

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Updater runs one node's attempts.
type Updater struct {
	Machine   resource.Machine
	Journal   Journal
	Link      Link
	Workspace Workspace
	// Hooks returns those of an attempt from one rendered config to another.
	Hooks func(from, to string) Hooks
	Clock Clock
	// NewID returns a random name, for an attempt.
	NewID func() string
	// Process tells this run of the daemon from every other.
	Process string
	// Secrets are taken out of all that the node says.
	Secrets *blank.Secrets
	Log     *slog.Logger
	// Name is the node's, if that is known.
	Name string
	// ReadsLogs means that something beside the updater reads the logs of the journal's FailedUnits.
	ReadsLogs bool

	// brief means that a step which keeps failing is given up on.
	brief bool
}

// Run works until ctx ends, or until the host has rebooted, when it returns host.ErrRebooted.
func (u *Updater) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		err := u.turn(ctx)
		if errors.Is(err, host.ErrRebooted) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			if !errors.Is(err, link.ErrOffline) {
				u.Log.Error("cannot go on; trying again", "error", err)
			}
			u.Clock.Sleep(ctx, time.Second)
		}
	}
	return nil
}

// Look returns the next move, and channels that are closed when it may have changed.
// The journal is read first, so that the assignment is no older than the receipts in it.
func (u *Updater) Look() (m Move, s journal.State, journalled, assigned <-chan struct{}) {
	s, journalled = u.Journal.Read()
	assignment, assigned := u.Link.Assignment()
	return next(s, assignment), s, journalled, assigned
}

// turn makes one move, and interrupts it if another becomes due.
func (u *Updater) turn(ctx context.Context) error {
	m, s, journalled, assigned := u.Look()
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	done := make(chan error)
	go func() { done <- u.Do(ctx, m, s) }()
	for {
		select {
		case err := <-done:
			if ctx.Err() != nil && !errors.Is(err, host.ErrRebooted) {
				return nil
			}
			return err
		case <-journalled:
		case <-assigned:
		}
		var now Move
		if now, _, journalled, assigned = u.Look(); now != m {
			interrupt()
		}
	}
}

// Do makes a move that Look returned. The caller ends ctx as soon as Look returns another.
func (u *Updater) Do(ctx context.Context, m Move, s journal.State) error {
	a := s.Attempt
	switch m.step {
	case rest:
		return u.rest(ctx, s)
	case fetch:
		return u.fetch(ctx, s, m)
	case undrainAlone:
		return u.undrainAlone(ctx, s)
	case clearReport:
		if m.target.Name == "" { // A node that was blocked may have fetched a secret which it is not going to use.
			u.Workspace.Finish(ctx, s)
		}
		u.Journal.Note(func(s *journal.State) { s.Report = journal.Report{} })
		return nil
	case giveUp:
		return u.giveUp(ctx, a, m.reason, errors.New(m.why))
	}
	if s, known := stepNamed(m.step); known {
		return s.do(u, ctx, a)
	}
	// A later release wrote it, and an OS rollback brought this one back. Undoing is right from any step.
	return u.unknown(ctx, a)
}

func (u *Updater) unknown(ctx context.Context, a journal.Attempt) error {
	switch a.Outcome {
	case phase.None:
		return u.giveUp(ctx, a, pb.FailureReason_FAILURE_REASON_SWITCH, fmt.Errorf("this release does not know the step %q", a.Step))
	case phase.Done:
		return u.advance(undrain, nil)
	}
	return u.advance(restore, nil)
}

// advance journals the next step, along with whatever edit does.
func (u *Updater) advance(step journal.Step, edit func(*journal.State)) error {
	if s, _ := u.Journal.Read(); !follows(s.Attempt.Step, step) {
		return fmt.Errorf("the step %q cannot follow %q, which is a bug in lockstep-node", step, s.Attempt.Step)
	}
	var reached []journal.Ack
	err := u.Journal.Update(func(s *journal.State) {
		queued := slices.Clone(s.Outbox)
		s.Attempt.Step, s.Attempt.Elapsed, s.Attempt.Leaving, s.Report = step, 0, false, journal.Report{}
		s.Preview = nil
		if edit != nil {
			edit(s)
		}
		reached = slices.DeleteFunc(slices.Clone(s.Outbox), func(ack journal.Ack) bool { return slices.ContainsFunc(queued, ack.Is) })
	})
	if err != nil {
		return err
	}
	for _, ack := range reached {
		u.Log.Info(phase.Name(ack.Phase), "config", ack.Target.Name, "message", ack.Message)
	}
	return nil
}

// reach queues the acknowledgement of a phase, unless the attempt has been there. A step can come round again.
func (u *Updater) reach(s *journal.State, ack journal.Ack) {
	if ack.Phase > s.Attempt.Phase {
		s.Attempt.Phase = ack.Phase
		ack.Attempt, ack.Target, ack.Message = s.Attempt.ID, s.Attempt.Target, u.tidy(ack.Message)
		s.Outbox = append(s.Outbox, ack)
	}
}

// fail starts the rollback, unless the error only means that the step was interrupted.
func (u *Updater) fail(ctx context.Context, reason pb.FailureReason, cause error) error {
	if ctx.Err() != nil || errors.Is(cause, host.ErrRebooted) {
		return cause
	}
	return u.advance(restore, func(s *journal.State) {
		// Verified is no longer true, and must not be said late.
		s.Outbox = slices.DeleteFunc(s.Outbox, func(ack journal.Ack) bool { return ack.Phase == phase.Verified })
		u.reach(s, journal.Ack{Phase: phase.Failed, Reason: reason, Message: u.describe(cause), Hook: hooks.Behind(cause)})
		u.noteFailedUnit(s, cause, false)
		s.Attempt.Outcome, s.Attempt.Failure, s.Attempt.Reason = phase.RolledBack, u.tidy(cause.Error()), reason
		if reason == pb.FailureReason_FAILURE_REASON_STILL_UNHEALTHY {
			s.StayedUnhealthy = s.Attempt.Target.Hash
		}
	})
}

// giveUp abandons the attempt if it still may be, and otherwise fails it.
func (u *Updater) giveUp(ctx context.Context, a journal.Attempt, reason pb.FailureReason, cause error) error {
	if ctx.Err() != nil || !mayAbandon(a) {
		return u.fail(ctx, reason, cause)
	}
	return u.advance(discard, func(s *journal.State) {
		s.Attempt.Outcome, s.Attempt.Message = phase.Abandoned, u.tidy(cause.Error())
		s.Attempt.NotNow = errors.Is(cause, hooks.ErrNotNow)
	})
}

// Stuck notes that a step has made no progress for a while, or with no cause, that it does again. The attempt is undone as soon
// as the daemon can, which may take a restart.
func Stuck(j Journal, cause error) {
	j.Note(func(s *journal.State) {
		if cause == nil && s.Report.Problem == pb.Problem_PROBLEM_STUCK {
			s.Report = journal.Report{}
		} else if cause != nil {
			s.Report = journal.Report{Problem: pb.Problem_PROBLEM_STUCK, Config: s.Attempt.Target.Name, Message: oneLine(cause.Error())}
			if underWay(*s) && s.Attempt.Outcome == phase.None {
				s.Attempt.Stuck = fmt.Sprintf("in the step %s, %s", s.Attempt.Step, s.Report.Message)
			}
		}
	})
}

// tidy makes a message fit for the journal, the log and the wire.
func (u *Updater) tidy(message string) string { return oneLine(u.Secrets.In(message)) }

func oneLine(message string) string { return text.Clip(text.Line(message), 1024) }
