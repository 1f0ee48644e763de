// Package host is the machine as the daemon sees it: its files, which are always real, and small interfaces for the
// rest. Every operation may be repeated, and stops when its context ends. The package knows nothing of configs.
package host

import (
	"context"
	"errors"
)

// ErrRebooted is what Boot.Reboot returns on a host whose reboot leaves the process alive.
// The caller must then drop all that it holds in memory, and start again.
var ErrRebooted = errors.New("rebooted")

// Host is one machine.
type Host struct {
	Files    *Files
	Systemd  Systemd
	Accounts Accounts
	Boot     Boot
	Loader   Loader
	Guard    Guard
	// Relabel gives paths their SELinux labels.
	Relabel func(ctx context.Context, paths ...string) error
	// Daemon is nil unless systemd runs the daemon.
	Daemon *Daemon
	// LoaderName and OSName say what changes the kernel's arguments and the OS. Each is empty if nothing can.
	LoaderName, OSName string
}

// Daemon is the daemon's own service.
type Daemon struct{ Unit, Executable string }

// Guard is what looks after an update from outside the daemon: early in boot, at shutdown, and when it does not run.
type Guard interface {
	Arm(ctx context.Context) error
	Disarm(ctx context.Context) error
}

// Enablement is whether a unit starts at boot.
type Enablement int

// The enablements.
const (
	Disabled Enablement = iota
	Enabled
	// Static is a unit that enabling does nothing to.
	Static
	// Alias is another name for a unit.
	Alias
	Masked
	// Missing is a unit with no file.
	Missing
)

// The troubles with a unit of which it is too early to tell.
const (
	Starting    = "has not finished starting"
	JustStarted = "has only just started"
)

// Failed is the trouble with a unit that systemd has given up on.
const Failed = "has failed"

// Broken says whether a unit's trouble is more than that it is too early to tell.
func Broken(trouble string) bool {
	return trouble != "" && trouble != Starting && trouble != JustStarted
}

// Unit is how a unit stands, and how it is tied to others.
type Unit struct {
	// Up means that it is active, and Passing that it is a timer's job or serves one connection, and so need not stay so.
	Up, Passing bool
	// Busy means that it is up, or on its way up or down, and Failed that systemd has given up on it.
	Busy, Failed bool
	// Alias means that the name is another unit's second one.
	Alias bool
	// Idle means that it is neither busy nor failed, and is not a oneshot that is stopped whenever its work is done.
	Idle bool
	// Followers stop and restart with it. Of those, Bound also stop if it dies.
	Followers, Bound []string
	// After are those that it is ordered after.
	After []string
	// Reloaders reload with it, Conflicts stop when it starts, and Triggers start it.
	Reloaders, Conflicts, Triggers []string
}

// Systemd is the service manager.
type Systemd interface {
	Enablement(ctx context.Context, unit string) (Enablement, error)
	// Enable makes the links that the unit's file asks for now.
	Enable(ctx context.Context, unit string) error
	// Disable removes every link to the unit, whatever its file asks for now.
	Disable(ctx context.Context, unit string) error
	// Preset enables the unit if the machine's presets say so.
	Preset(ctx context.Context, unit string) error
	// Trouble says in a few words why a unit is not in good order yet, or returns "".
	Trouble(ctx context.Context, unit string) (string, error)
	// Active says whether a unit runs or is starting, which one that is stopping or waits to be restarted is not.
	Active(ctx context.Context, unit string) (bool, error)
	// Running lists the active services and sockets, and the active mounts that a boot would make.
	Running(ctx context.Context) ([]string, error)
	Unit(ctx context.Context, name string) (Unit, error)
	// Instances lists those of a template that are loaded.
	Instances(ctx context.Context, template string) ([]string, error)
	// Booting says whether the machine is still starting its units.
	Booting(ctx context.Context) (bool, error)
	DaemonReload(ctx context.Context) error
	// Start, Reload, Restart and Stop wait for the job's result. A unit that does not run has nothing to reload.
	Start(ctx context.Context, unit string) error
	Reload(ctx context.Context, unit string) error
	Restart(ctx context.Context, unit string) error
	Stop(ctx context.Context, unit string) error
	// Settle waits for a unit that systemd may be stopping, and leaves it not failed.
	Settle(ctx context.Context, unit string) error
}
