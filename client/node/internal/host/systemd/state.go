package systemd

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	// steadyAfter is how long a service must stay up, and recoveredAfter is the same for one that has crashed.
	steadyAfter    = 3 * time.Second
	recoveredAfter = 10 * time.Second
	// bootTasksEnd is how long a service that the boot started may be a task that is still at work.
	bootTasksEnd = 5 * time.Minute
)

// Units implements host.Systemd.
func (Manager) Units(ctx context.Context, names ...string) (units host.Units, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		listed, err := notStopped(ctx, conn)
		if err != nil {
			return err
		}
		units, err = describeAll(ctx, conn, slices.Concat(names, listed))
		return err
	})
	return units, err
}

// describeAll keeps a few questions open, so that systemd works on the next while the last answer is decoded.
func describeAll(ctx context.Context, conn *sd.Conn, names []string) (host.Units, error) {
	const openQuestions = 4
	booted, units, asked := bootFinished(ctx, conn), host.Units{}, map[string]bool{}
	var mu sync.Mutex
	var askers errgroup.Group
	askers.SetLimit(openQuestions)
	for _, name := range names {
		if asked[name] {
			continue
		}
		asked[name] = true
		askers.Go(func() error {
			unit, err := describe(ctx, conn, name, booted)
			if err != nil && ctx.Err() != nil {
				return fmt.Errorf("asking systemd about its units: %w", err) // This unit is no more to blame than the others.
			} else if err != nil {
				return fmt.Errorf("unit %s: %w", name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			units[name] = unit
			return nil
		})
	}
	return units, askers.Wait()
}

// Unit implements host.Systemd.
func (Manager) Unit(ctx context.Context, name string) (unit host.Unit, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		unit, err = describe(ctx, conn, name, bootFinished(ctx, conn))
		return err
	})
	return unit, err
}

// bootFinished is in microseconds of the monotonic clock, and 0 if the boot is not known to be over.
func bootFinished(ctx context.Context, conn *sd.Conn) (booted uint64) {
	finish, _ := conn.GetManagerPropertyContext(ctx, "FinishTimestampMonotonic")
	_, _ = fmt.Sscanf(finish, "@t %d", &booted)
	return booted
}

// notStopped leaves out devices, scopes, slices, and mounts that have no file, of which containers make thousands.
func notStopped(ctx context.Context, conn *sd.Conn) (names []string, err error) {
	mounts, err := mountFiles(ctx, conn)
	if err != nil {
		return nil, err
	}
	patterns := append([]string{"*.service", "*.socket", "*.target", "*.timer", "*.path", "*.automount"}, mounts...)
	units, err := conn.ListUnitsByPatternsContext(ctx, nil, patterns)
	for _, unit := range units {
		if unit.ActiveState != "inactive" || unit.JobId != 0 {
			names = append(names, unit.Name)
		}
	}
	return names, err
}

// mountFiles names the mount units that have a file. systemd's own list of files is slow, since it also finds out which are enabled.
func mountFiles(ctx context.Context, conn *sd.Conn) (names []string, err error) {
	text, err := conn.GetManagerPropertyContext(ctx, "UnitPath")
	if err != nil {
		return nil, err
	}
	var dirs []string
	value, err := dbus.ParseVariant(text, dbus.SignatureOf(dirs))
	if err == nil {
		err = value.Store(&dirs)
	}
	if err != nil {
		return nil, fmt.Errorf("reading systemd's UnitPath: %w", err)
	}
	for _, dir := range dirs {
		files, _ := filepath.Glob(dir + "/*.mount") // Most of the directories do not exist.
		for _, file := range files {
			names = append(names, path.Base(file))
		}
	}
	return names, nil
}

// properties are a unit's, as the library returns them. One that this systemd lacks is the zero value.
type properties map[string]any

func get[T string | bool | uint32 | int32 | uint64 | []string](p properties, name string) T {
	value, _ := p[name].(T)
	return value
}

func (p properties) units(relations ...string) (all []string) {
	for _, relation := range relations {
		all = append(all, get[[]string](p, relation)...)
	}
	return slices.DeleteFunc(all, func(name string) bool { return strings.HasPrefix(name, helperPrefix) })
}

// describe asks for a unit's state in one call. Between two calls it can die, and the halves of two states can look like a
// sound one. Booted is when the boot finished, or 0.
func describe(ctx context.Context, conn *sd.Conn, name string, booted uint64) (host.Unit, error) {
	var asked unix.Timespec // From before the answer, so that a delay never makes a unit look steadier.
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &asked); err != nil {
		return host.Unit{}, err
	}
	askedAt := time.Now()
	p, err := conn.GetUnitPropertiesContext(ctx, name)
	if is(err, "DBus.Error.InvalidArgs", "DBus.Error.UnknownObject") { // It is a template, or no unit can have this name.
		return host.Unit{Name: name}, nil
	} else if err != nil {
		return host.Unit{}, err
	}
	if path.Ext(name) == ".service" {
		// One by one, since systemd cannot send them all if a command line is not UTF-8. Read later, they only look worse.
		wanted := []string{"NRestarts", "Type", "Restart"}
		if sub := get[string](p, "SubState"); sub == "exited" { // Most of a machine's services are these.
			wanted, p["RemainAfterExit"] = []string{"Type"}, true
		} else if sub != "running" {
			wanted = append(wanted, "RemainAfterExit", "TimeoutStartUSec", "Result", "ExecMainCode", "ExecMainStatus")
		}
		for _, property := range wanted {
			value, err := conn.GetServicePropertyContext(ctx, name, property)
			if err != nil {
				return host.Unit{}, err
			}
			p[property] = value.Value.Value()
		}
	}
	return parse(p, time.Duration(asked.Nano()), askedAt, booted)
}

// parse judges a unit at a moment that is given twice: by systemd's monotonic clock, and by Go's.
func parse(p properties, now time.Duration, at time.Time, booted uint64) (host.Unit, error) {
	var job uint32
	fields, _ := p["Job"].([]any)
	if err := dbus.Store(fields, &job, new(dbus.ObjectPath)); err != nil {
		return host.Unit{}, fmt.Errorf("reading its job: %w", err)
	}
	since := func(event string) time.Duration {
		return now - time.Duration(get[uint64](p, event+"TimestampMonotonic"))*time.Microsecond
	}
	s := state{
		active: get[string](p, "ActiveState"), sub: get[string](p, "SubState"), queued: job != 0,
		up: since("ActiveEnter"), unchanged: since("StateChange"), restarts: get[uint32](p, "NRestarts"),
	}
	const exited = 1 // CLD_EXITED
	u := host.Unit{
		Name: get[string](p, "Id"), State: s.judge(), File: fileOf(p),
		Oneshot: get[string](p, "Type") == "oneshot",
		Ran:     since("InactiveExit") != now,
		Skipped: since("Condition") != now && !get[bool](p, "ConditionResult") || get[string](p, "Result") == "exec-condition",
		Exited:  get[int32](p, "ExecMainCode") == exited && get[int32](p, "ExecMainStatus") == 0,

		Needs:       p.units("Requires", "Requisite", "BindsTo", "PartOf", "StopPropagatedFrom"),
		Pulls:       p.units("Wants", "Requires", "BindsTo", "Upholds"),
		WantedBy:    p.units("WantedBy", "RequiredBy", "BoundBy", "UpheldBy"),
		Conflicts:   p.units("Conflicts", "ConflictedBy"),
		ReloadsWith: p.units("ReloadPropagatedFrom"),
		Triggers:    p.units("Triggers"),
	}
	u.Job = u.Oneshot && !get[bool](p, "RemainAfterExit")
	triggered := len(p.units("TriggeredBy")) > 0 || get[string](p, "Type") == "dbus"
	session := strings.HasPrefix(u.Name, "user@") || strings.HasPrefix(u.Name, "user-runtime-dir@")
	u.OnDemand = get[bool](p, "Transient") || get[bool](p, "StopWhenUnneeded") || session || triggered && len(u.WantedBy) == 0
	u.Scheduled = u.OnDemand && len(p.units("TriggeredBy")) > 0 &&
		!slices.ContainsFunc(p.units("TriggeredBy"), func(name string) bool { return path.Ext(name) == ".socket" })
	u.RefusesRestart = get[bool](p, "RefuseManualStart") || get[bool](p, "RefuseManualStop")
	byBoot := booted == 0 || get[uint64](p, "ActiveEnterTimestampMonotonic") <= booted
	u.MayEnd = s.sub == "running" && get[string](p, "Restart") == "no" && (len(u.WantedBy) == 0 || byBoot && s.up < bootTasksEnd)
	if u.State == host.Settling {
		u.SteadyAt = at.Add(steadyAfter - s.unchanged)
	}
	if s.active == "activating" {
		u.StartingFor = since("InactiveExit")
		u.StartTimeout = max(time.Duration(get[uint64](p, "TimeoutStartUSec"))*time.Microsecond, 0) // No limit is -1.
	}
	return u, nil
}

func fileOf(p properties) host.UnitFile {
	switch load := get[string](p, "LoadState"); {
	case load == "not-found", load == "masked":
		return host.Gone
	case load != "loaded":
		return host.Invalid
	case get[string](p, "FragmentPath") == "": // A mount or a slice is loaded with no file.
		return host.Gone
	}
	return host.Loaded
}

// state is a unit at one moment.
type state struct {
	active, sub string
	// queued says whether a job waits or runs for it.
	queued bool
	// up is the least time since it became active, and unchanged the least since any change, of which a reload is one.
	up, unchanged time.Duration
	// restarts counts the times that systemd has restarted a service by itself.
	restarts uint32
}

func (s state) judge() host.UnitState {
	up := s.active == "active" || s.active == "reloading" || s.active == "refreshing"
	moving := s.queued || s.active != "active" && s.active != "inactive" && s.active != "failed"
	runs := s.sub == "running"
	switch {
	case s.active == "failed" && !s.queued:
		return host.Failed
	case strings.Contains(s.sub, "auto-restart"), s.restarts > 0 && (!up && moving || runs && s.up < recoveredAfter):
		return host.Crashing
	case s.active == "deactivating":
		return host.Stopping
	case moving:
		return host.Starting
	case !up:
		return host.Stopped
	case runs && s.unchanged < steadyAfter:
		return host.Settling
	}
	return host.Running
}
