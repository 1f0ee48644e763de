package systemd

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// steadyAfter is how long a service must stay up. Most count as started, or reloaded, before their program has read its
// config.
const steadyAfter = 3 * time.Second

// state is a unit at one moment.
type state struct {
	load, active, sub string
	// queued says whether a job waits or runs for it.
	queued bool
	// up is the least time since it became active, and unchanged the least since any change, of which a reload is one.
	up, unchanged time.Duration
	// restarts counts the times that systemd has restarted a service by itself.
	restarts uint32
}

// stateOf asks for all properties in one call. Between two calls a unit can die, and the halves of two states can look
// like a sound one.
func stateOf(ctx context.Context, name string) (state, error) {
	var asked unix.Timespec // From before the answer, so that a delay never makes a unit look steadier.
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &asked); err != nil {
		return state{}, err
	}
	var properties map[string]dbus.Variant
	err := call(ctx, func(ctx context.Context, b bus) error {
		unit, err := b.unit(ctx, name)
		if err != nil {
			return err
		}
		const everyInterface = ""
		return unit.CallWithContext(ctx, "org.freedesktop.DBus.Properties.GetAll", 0, everyInterface).Store(&properties)
	})
	if is(err, "DBus.Error.InvalidArgs") { // No unit can have this name.
		return state{load: "not-found", active: "inactive"}, nil
	}
	var s state
	var job struct {
		ID   uint32
		Path dbus.ObjectPath
	}
	var entered, changed uint64
	take(&err, properties, "LoadState", &s.load)
	take(&err, properties, "ActiveState", &s.active)
	take(&err, properties, "SubState", &s.sub)
	take(&err, properties, "Job", &job)
	take(&err, properties, "ActiveEnterTimestampMonotonic", &entered)
	take(&err, properties, "StateChangeTimestampMonotonic", &changed)
	if path.Ext(name) == ".service" && s.load == "loaded" {
		take(&err, properties, "NRestarts", &s.restarts)
	}
	since := func(micros uint64) time.Duration {
		return time.Duration(asked.Nano()) - time.Duration(micros)*time.Microsecond
	}
	s.queued, s.up, s.unchanged = job.ID != 0, since(entered), since(changed)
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
	if strings.HasSuffix(unit, "@"+path.Ext(unit)) {
		return "", nil // A template does not run.
	}
	s, err := stateOf(ctx, unit)
	if err != nil {
		return "", err
	}
	return s.trouble(unit), nil
}

func (s state) trouble(unit string) string {
	moving := s.queued || s.active != "active" && s.active != "inactive"
	down := s.active != "active" && s.active != "reloading" && s.active != "refreshing"
	runs := s.sub == "running"
	switch {
	case s.load == "not-found", s.load == "masked":
		return ""
	case s.load != "loaded":
		return "cannot be loaded; `systemctl status " + unit + "` says why"
	case s.active == "failed":
		return "has failed"
	case strings.Contains(s.sub, "auto-restart"), s.restarts > 0 && (down && moving || runs && s.up < steadyAfter):
		return "keeps failing" // It is caught between two failures.
	case moving:
		return host.Starting
	case runs && s.unchanged < steadyAfter:
		return host.JustStarted
	}
	return ""
}

// Active says whether a unit runs, or is about to.
func (Manager) Active(ctx context.Context, unit string) (bool, error) {
	s, err := stateOf(ctx, unit)
	return err == nil && s.active != "inactive" && s.active != "failed", err
}
