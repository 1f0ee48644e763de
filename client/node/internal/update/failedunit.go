package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
)

// logBeforeReboot is the most that a rollback's reboot waits for the log of the unit that failed.
const logBeforeReboot = time.Second

// unitBehind returns the unit that an error is about, or "".
func unitBehind(err error) string {
	if failed, ok := errors.AsType[host.UnitError](err); ok {
		return failed.Unit
	}
	fault, _ := errors.AsType[activate.Fault](err)
	return fault.Unit
}

// describe is an error's message, with the command that says more where systemd gives no reason.
func (u *Updater) describe(err error) string {
	failed, ok := errors.AsType[host.UnitError](err)
	if !ok {
		return err.Error()
	}
	unit := failed.Unit
	if strings.Contains(unit, `\`) {
		unit = "'" + unit + "'"
	}
	return fmt.Sprintf("%v; `lockstep node logs %s --unit %s` says why", err, cmp.Or(u.Name, "NODE"), unit)
}

// noteFailedUnit asks package inspect for the log of the unit behind an error, if there is one. That log takes the place of any
// of an earlier attempt, so the journal holds at most two.
func (u *Updater) noteFailedUnit(s *journal.State, cause error, rollback bool) {
	unit := unitBehind(cause)
	if unit == "" {
		return
	}
	s.FailedUnits = slices.DeleteFunc(slices.Clone(s.FailedUnits), func(f journal.FailedUnit) bool {
		return f.Attempt != s.Attempt.ID || f.Rollback == rollback
	})
	s.FailedUnits = append(s.FailedUnits, journal.FailedUnit{
		Attempt: s.Attempt.ID, Rollback: rollback, Unit: unit, Since: s.Attempt.Began, Time: u.Clock.Now(),
	})
}

// awaitFailureLog gives package inspect a moment before a reboot, which may empty the machine's journal.
func (u *Updater) awaitFailureLog(ctx context.Context) {
	for began := u.Clock.Now(); u.ReadsLogs && u.Clock.Now().Sub(began) < logBeforeReboot; {
		s, _ := u.Journal.Read()
		if !slices.ContainsFunc(s.FailedUnits, journal.FailedUnit.Unread) || !u.Clock.Sleep(ctx, logBeforeReboot/50) {
			return
		}
	}
}
