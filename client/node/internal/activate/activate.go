package activate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Activation acts on the units of one update, in one direction.
type Activation struct {
	Systemd host.Systemd
	Before  Snapshot
	Touched

	// started are the units that Converge has started.
	started []string
}

func (a *Activation) names() []string {
	return slices.AppendSeq(a.Names(), maps.Keys(a.Before))
}

// Look returns the units as they are now.
func (a *Activation) Look(ctx context.Context) (host.Units, error) {
	return a.Systemd.Units(ctx, a.names()...)
}

// Begin keeps systemd from forgetting how the units that are to be judged have ended. If that fails, a unit whose condition
// fails counts as stopped. Afresh means that those which an earlier attempt left failed get another start. It returns the
// units as they are, or nil if that is not known.
func (a *Activation) Begin(ctx context.Context, afresh bool) host.Units {
	now, err := a.Look(ctx)
	var names []string
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if u := now[name]; u.File != host.Gone && (!u.OnDemand || a.named(name)) {
			names = append(names, name)
		}
		if afresh && now[name].State == host.Failed && a.Before[name] != Broken {
			_ = a.Systemd.ResetFailed(ctx, name)
		}
	}
	_ = a.Systemd.Remember(ctx, names...)
	if err != nil || afresh {
		return nil
	}
	return now
}

// StopEarly stops the units that are about to lose their files, while systemd still knows their ExecStop= and their addresses,
// and the programs that those name are still there. It says whether they have all stopped.
func (a *Activation) StopEarly(ctx context.Context, losing []string) (stopped bool, err error) {
	now, err := a.Look(ctx)
	kinds := []string{".service", ".socket"}
	if a.Back { // An update's own mount is in use until the restarts are done, but a rollback's restarts need it gone.
		kinds = append(kinds, ".mount")
	}
	stopped = true
	for _, name := range slices.Sorted(maps.Keys(now)) {
		u := now[name]
		if u.Name != name || !among(losing, name) || !slices.Contains(kinds, path.Ext(name)) || a.Back && !slices.Contains(a.Brought, name) {
			continue
		}
		if u.State != host.Stopped && u.State != host.Failed {
			stopped, err = false, errors.Join(err, a.Systemd.QueueStop(ctx, name))
		}
	}
	return stopped, err
}

// Act carries out one of the plan's actions, as far as it applies to the unit as it is. Now is what Begin has just returned,
// or else nil.
func (a *Activation) Act(ctx context.Context, action disruption.Action, now host.Units) (err error) {
	if action.Type == pb.ActionType_ACTION_TYPE_DAEMON_RELOAD {
		if a.Rebooted {
			return nil
		}
		// If two units that systemd holds become names of one, a reload can give it the state of the one that never ran.
		_ = a.Systemd.Remember(ctx)
		defer a.Begin(ctx, false)
		return a.Systemd.DaemonReload(ctx)
	}
	if now == nil {
		if now, err = a.Look(ctx); err != nil {
			return err
		}
	}
	if action.IfInUse && strings.Contains(action.Unit, "@.") { // A template stands for its instances.
		for _, name := range slices.Sorted(maps.Keys(now)) {
			if instance := action; name != action.Unit && among([]string{action.Unit}, name) && !now[name].OnDemand && err == nil {
				instance.Unit = name
				err = a.Act(ctx, instance, nil)
			}
		}
		return err
	}
	c, u := compare(a.Before, now, a.Touched), now[action.Unit]
	reload := action.Type == pb.ActionType_ACTION_TYPE_RELOAD
	switch {
	case a.Back && !c.repeats(u.Name):
		return nil
	case !a.Back && (among(a.Disabled, u.Name) || among(a.Removed, u.Name) && u.File == host.Gone):
		return nil // It is stopped instead.
	case a.Rebooted && (reload || u.Ran || u.State != host.Stopped || u.Skipped || u.File == host.Gone):
		return nil // The boot has done it.
	case reload && u.State == host.Failed && c.before[u.Name] == Broken && !a.Back:
		return errors.Join(a.Systemd.ResetFailed(ctx, u.Name), a.Systemd.QueueStart(ctx, u.Name)) // This may be the config that fixes it.
	case reload:
		return a.Systemd.Reload(ctx, action.Unit)
	case action.IfInUse && (u.Job || u.Scheduled): // Its next run has the new files, and one that is under way is not cut short.
		return a.Systemd.ResetFailed(ctx, u.Name)
	case action.IfInUse && u.Skipped && !u.Up() && !a.Back: // It was meant to run, and its condition may hold now.
		return a.Systemd.QueueStart(ctx, u.Name)
	case action.IfInUse && !u.Broken() && (!u.Up() || u.RefusesRestart):
		return nil
	case u.RefusesRestart && !u.Up():
		return errors.Join(a.Systemd.ResetFailed(ctx, u.Name), a.Systemd.QueueStart(ctx, u.Name))
	case action.IfInUse && path.Ext(u.Name) == ".socket":
		// systemd starts no socket whose service runs. Converge starts that again if it ran steadily.
		for _, service := range u.Triggers {
			if now[service].Up() {
				err = errors.Join(err, a.stop(ctx, service))
			}
		}
	}
	return errors.Join(err, a.Systemd.Restart(ctx, action.Unit))
}

// stop returns once a unit has stopped.
func (a *Activation) stop(ctx context.Context, name string) error {
	if err := a.Systemd.QueueStop(ctx, name); err != nil {
		return err
	}
	for backoff.Sleep(ctx, 100*time.Millisecond) {
		if now, err := a.Systemd.Units(ctx, name); err != nil || now[name].State == host.Stopped || now[name].State == host.Failed {
			return err
		}
	}
	return ctx.Err()
}

// Converge makes one round of stops and starts. It returns the weightiest Fault, or nil once nothing differs. An update
// starts a unit only once, since a unit that stops again is its fault. A rollback keeps trying.
func (a *Activation) Converge(ctx context.Context) error {
	now, err := a.Look(ctx)
	if err != nil {
		return err
	}
	d := Diff(a.Before, now, a.Touched)
	start := slices.DeleteFunc(d.Start, func(name string) bool { return !a.Back && slices.Contains(a.started, name) })
	a.started = append(a.started, start...)
	for _, name := range d.Stop {
		err = errors.Join(err, a.Systemd.QueueStop(ctx, name))
	}
	for _, name := range slices.Concat(d.Reset, start) {
		// A socket fails again while its service is past the start limit.
		for _, failed := range append([]string{name}, now[name].Triggers...) {
			err = errors.Join(err, a.Systemd.ResetFailed(ctx, failed))
		}
	}
	if len(start) > 0 {
		err = errors.Join(err, a.Systemd.QueueStart(ctx, start...))
	}
	if len(d.Faults) > 0 {
		return cmp.Or(err, error(d.Faults[0]))
	}
	return err
}

// AnyStarting says whether some of the units have yet to finish starting.
func AnyStarting(now host.Units) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(now)), func(u host.Unit) bool { return u.State == host.Starting })
}

// Starting lists the units that have been set going since the snapshot, and have yet to finish starting. Jobs are the oneshots
// among them that are within their TimeoutStartSec=, or if they have none, within a limit.
func (a *Activation) Starting(ctx context.Context, limit time.Duration) (all, jobs []string) {
	now, _ := a.Look(ctx) // If systemd does not answer, nothing is known to be at work.
	for _, name := range slices.Sorted(maps.Keys(now)) {
		u := now[name]
		if u.Name != name || u.State != host.Starting || u.StartingFor <= 0 || (u.OnDemand || a.Before[name] == Busy) && !a.named(name) {
			continue
		}
		if all = append(all, name); u.Oneshot && (u.StartTimeout > 0 || u.StartingFor < limit) {
			jobs = append(jobs, name)
		}
	}
	return all, jobs
}
