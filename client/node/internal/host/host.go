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
	Fallback Fallback
	Guard    Guard
	Programs Programs
	// Packages is nil if the machine has no package manager that Lockstep can use, and NoPackages then says why.
	Packages   Packages
	NoPackages error
	// ListUsers is nil if all users are in the machine's own files.
	ListUsers UserLister
	// Relabel gives paths their SELinux labels.
	Relabel func(ctx context.Context, paths ...string) error
	// Facts returns what the machine says of itself, in a map that is the caller's own. A fact that cannot be known is left
	// out. It is cheap enough to call every second, and nil in a test's host that has none.
	Facts func(context.Context) map[string]string
	// Logs is nil in a test's host that has no journal.
	Logs Logs
	// Daemon is nil unless systemd runs the daemon.
	Daemon *Daemon
	// LoaderName and OSName say what changes the kernel's arguments and the OS. Each is empty if nothing can.
	LoaderName, OSName string
	// Unmanageable says why no change to this machine would last, if that is so.
	Unmanageable error

	// Only a stand-in has these. AssumedUnit is the text of every unit that has no file, and Announce logs an action.
	AssumedUnit string
	Announce    func(action string) error
}

// StateDir is the daemon's own directory.
const StateDir = "/var/lib/lockstep"

// RebootRequired is what package managers leave when an upgrade needs a reboot.
const RebootRequired = "/run/reboot-required"

// Daemon is the daemon's own service.
type Daemon struct{ Unit, Executable string }

// Guard is what looks after an update from outside the daemon: early in boot, at shutdown, and when it does not run.
type Guard interface {
	Arm(ctx context.Context) error
	Disarm(ctx context.Context) error
	// Confinement lists what systemd's own process may do and the daemon's may not, such as to write in /etc.
	Confinement() []string
}
