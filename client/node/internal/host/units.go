package host

import (
	"context"
	"path"
	"strings"
	"time"
)

// UnitState is how a unit stands at one moment.
type UnitState int

// The states.
const (
	// Stopped is a unit that is inactive, and has no job.
	Stopped UnitState = iota
	// Starting is a unit that is being started or reloaded, or waits for that.
	Starting
	// Settling is a service that was started or reloaded a moment ago. Most count as started before their program has read
	// its config, so it is too early to tell.
	Settling
	// Running is a unit that is steadily active.
	Running
	// Stopping is a unit on its way down.
	Stopping
	// Crashing is a service that systemd has restarted lately, or is about to.
	Crashing
	// Failed is a unit that systemd has given up on.
	Failed
)

// UnitFile is what systemd has made of a unit's file.
type UnitFile int

// The results. Gone is a unit that has no file, or is masked.
const (
	Gone UnitFile = iota
	Loaded
	Invalid
)

// Unit is what systemd says of a unit. The zero value is that of one that does not exist.
type Unit struct {
	// Name is its own, which differs from an alias by which it was asked for.
	Name  string
	State UnitState
	File  UnitFile

	// OnDemand is a unit that comes and goes by itself: a transient one, a user's session, or one that only a timer, a socket,
	// a path or the bus starts.
	OnDemand bool
	// Scheduled is one of those that only a timer or a path starts.
	Scheduled bool
	// RefusesRestart is a unit that only others may start or stop.
	RefusesRestart bool
	// Oneshot is a service of that type. Job is one that also stops when its work is done.
	Oneshot, Job bool
	// MayEnd is a running service that is never restarted, and that was started by hand or by a boot a moment ago. It may be
	// a task that lacks Type=oneshot.
	MayEnd bool

	// Ran means that it has been started in this boot, Skipped that its condition failed, and Exited that its program
	// ended with success.
	Ran, Skipped, Exited bool
	// StartingFor is how long it has been activating, and StartTimeout is how long it may, or 0 if there is no limit.
	StartingFor, StartTimeout time.Duration
	// SteadyAt is when a unit that is Settling will be Running, if nothing happens to it. It is zero if that is not known.
	SteadyAt time.Time

	// Needs are the units with which it stops. Pulls are those that start with it, and WantedBy those that pull it.
	Needs, Pulls, WantedBy []string
	// Conflicts cannot run beside it, ReloadsWith pass their reloads on to it, and Triggers is what a socket or a timer starts.
	Conflicts, ReloadsWith, Triggers []string
}

// Up says whether the unit runs, or is about to.
func (u Unit) Up() bool { return u.State == Starting || u.State == Settling || u.State == Running }

// Broken says whether the unit has failed, or keeps failing.
func (u Unit) Broken() bool { return u.State == Failed || u.State == Crashing }

// SplitUnit returns the name of an instance's template, and the instance. For any other unit it returns the name itself.
func SplitUnit(name string) (template, instance string) {
	if prefix, rest, ok := strings.Cut(name, "@"); ok {
		return prefix + "@" + path.Ext(name), strings.TrimSuffix(rest, path.Ext(name))
	}
	return name, ""
}

// Units are by name.
type Units map[string]Unit

// Systemd is the service manager.
type Systemd interface {
	// Units returns those that are named, and all others that are not stopped and could have been started from a file.
	Units(ctx context.Context, names ...string) (Units, error)
	// Unit returns one unit, which is much quicker.
	Unit(ctx context.Context, name string) (Unit, error)
	// Remember keeps systemd from forgetting how some units ended, in place of those that it was given before.
	Remember(ctx context.Context, names ...string) error
	// Booting says whether the machine is still starting its units.
	Booting(ctx context.Context) (bool, error)
	DaemonReload(ctx context.Context) error
	// Reload and Restart wait for the job's result. A unit that does not run has nothing to reload.
	Reload(ctx context.Context, unit string) error
	Restart(ctx context.Context, unit string) error
	// QueueStart has systemd start some units together, in its own order.
	QueueStart(ctx context.Context, units ...string) error
	// QueueStop has systemd stop a unit. Only a mount takes the units that need it along.
	QueueStop(ctx context.Context, unit string) error
	// ResetFailed forgets that a unit has failed, and how often it was started.
	ResetFailed(ctx context.Context, unit string) error
}
