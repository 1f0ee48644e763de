package systemd

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	// steadyAfter is how long a service must stay up. Most count as started, or reloaded, before their program has read its
	// config.
	steadyAfter = 3 * time.Second
	// recoveredAfter is the same for one that has crashed since it was started.
	recoveredAfter = 10 * time.Second
)

// state is a unit at one moment.
type state struct {
	id, load, active, sub string
	// queued says whether a job waits or runs for it.
	queued bool
	// up is the least time since it became active, and unchanged the least since any change, of which a reload is one.
	up, unchanged time.Duration
	// restarts counts the times that systemd has restarted a service by itself.
	restarts uint32
	// ties has its relations to other units, and triggered the unit that it starts, if it is a socket, a path or a timer.
	ties      host.Unit
	triggered []string
}

// stateOf asks for a unit's properties in one call. Between two calls it can die, and the halves of two states can look
// like a sound one.
func stateOf(ctx context.Context, name string) (s state, err error) {
	var asked unix.Timespec // From before the answer, so that a delay never makes a unit look steadier.
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &asked); err != nil {
		return s, err
	}
	err = call(ctx, func(ctx context.Context, b bus) error {
		unit, err := b.unit(ctx, name)
		if is(err, "DBus.Error.InvalidArgs") { // No unit can have this name.
			s = state{load: "not-found", active: "inactive"}
			return nil
		} else if err != nil {
			return err
		}
		// Not those of a service as well, which systemd cannot send if a command line is not UTF-8.
		var properties map[string]dbus.Variant
		if err := unit.CallWithContext(ctx, "org.freedesktop.DBus.Properties.GetAll", 0, destination+".Unit").Store(&properties); err != nil {
			return err
		}
		if s, err = parse(properties, time.Duration(asked.Nano())); err != nil || path.Ext(name) != ".service" || s.load != "loaded" {
			return err
		}
		return property(ctx, unit, "Service", "NRestarts", &s.restarts) // Read later, it can only look worse.
	})
	return s, err
}

func parse(properties map[string]dbus.Variant, now time.Duration) (s state, err error) {
	var job struct {
		ID   uint32
		Path dbus.ObjectPath
	}
	var entered, changed uint64
	take(&err, properties, "Id", &s.id)
	take(&err, properties, "LoadState", &s.load)
	take(&err, properties, "ActiveState", &s.active)
	take(&err, properties, "SubState", &s.sub)
	take(&err, properties, "Job", &job)
	take(&err, properties, "ActiveEnterTimestampMonotonic", &entered)
	take(&err, properties, "StateChangeTimestampMonotonic", &changed)
	related := func(relations ...string) (all []string) {
		for _, relation := range relations {
			var units []string
			take(&err, properties, relation, &units)
			all = append(all, units...)
		}
		return all
	}
	s.ties = host.Unit{
		Followers: related("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf"), Bound: related("BoundBy"), After: related("After"),
		Reloaders: related("PropagatesReloadTo"), Conflicts: related("Conflicts", "ConflictedBy"), Triggers: related("TriggeredBy"),
	}
	s.triggered = related("Triggers")
	if _, ok := properties["PropagatesStopTo"]; ok { // Since systemd 249.
		s.ties.Followers = append(s.ties.Followers, related("PropagatesStopTo")...)
	}
	s.queued, s.up, s.unchanged = job.ID != 0, now-time.Duration(entered)*time.Microsecond, now-time.Duration(changed)*time.Microsecond
	return s, err
}

// take stores a property, unless there has been an error.
func take[T any](err *error, properties map[string]dbus.Variant, name string, value *T) {
	switch variant, ok := properties[name]; {
	case *err != nil:
	case !ok:
		*err = fmt.Errorf("systemd does not give its %s", name)
	default:
		*err = variant.Store(value)
	}
}

// Trouble implements host.Systemd.
func (Manager) Trouble(ctx context.Context, unit string) (string, error) {
	if isTemplate(unit) {
		return "", nil // A template does not run.
	}
	s, err := stateOf(ctx, unit)
	if err != nil {
		return "", err
	}
	return s.trouble(unit), nil
}

func (s state) isUp() bool {
	return s.active == "active" || s.active == "reloading" || s.active == "refreshing"
}

func (s state) awaitsRestart() bool { return strings.Contains(s.sub, "auto-restart") }

func (s state) trouble(unit string) string {
	moving := s.queued || s.active != "active" && s.active != "inactive"
	runs := s.sub == "running"
	switch {
	case s.load == "not-found", s.load == "masked":
		return ""
	case s.load != "loaded":
		return "cannot be loaded; `systemctl status " + unit + "` says why"
	case s.active == "failed":
		return host.Failed
	case s.awaitsRestart(), s.restarts > 0 && (!s.isUp() && moving || runs && s.up < recoveredAfter):
		return "keeps failing" // It is caught between two failures.
	case moving:
		return host.Starting
	case runs && s.unchanged < steadyAfter:
		return host.JustStarted
	}
	return ""
}

// Active implements host.Systemd.
func (Manager) Active(ctx context.Context, unit string) (bool, error) {
	s, err := stateOf(ctx, unit)
	return err == nil && s.active != "inactive" && s.active != "failed" && s.active != "deactivating" && !s.awaitsRestart(), err
}

// Unit implements host.Systemd.
func (Manager) Unit(ctx context.Context, name string) (host.Unit, error) {
	if isTemplate(name) {
		return host.Unit{}, nil
	}
	s, err := stateOf(ctx, name)
	if err != nil {
		return host.Unit{}, err
	}
	u := s.ties
	u.Up, u.Failed, u.Alias = s.isUp(), s.active == "failed", s.id != "" && s.id != name
	u.Busy = s.active != "inactive" && !u.Failed || s.queued
	u.Passing = slices.ContainsFunc(u.Triggers, func(trigger string) bool {
		return path.Ext(trigger) == ".timer" || path.Ext(trigger) == ".socket" && strings.Contains(name, "@") && !strings.Contains(trigger, "@")
	})
	if u.Idle = !u.Busy && !u.Failed; u.Idle && path.Ext(name) == ".service" && s.load == "loaded" {
		var kind string
		var remains bool
		err = call(ctx, func(ctx context.Context, b bus) error {
			unit, err := b.unit(ctx, name)
			if err != nil {
				return err
			}
			return cmp.Or(property(ctx, unit, "Service", "Type", &kind), property(ctx, unit, "Service", "RemainAfterExit", &remains))
		})
		u.Idle = kind != "oneshot" || remains
	}
	return u, err
}

func isTemplate(unit string) bool { return strings.HasSuffix(unit, "@"+path.Ext(unit)) }
