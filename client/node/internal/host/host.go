// Package host is the machine as the daemon sees it: its files, which are always real, and small interfaces for the
// rest. Every operation may be repeated, and stops when its context ends. The package knows nothing of configs.
package host

import (
	"context"
	"errors"
	"slices"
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
	OS       OS
}

// Enablement is whether a unit starts at boot.
type Enablement int

// The enablements.
const (
	Disabled Enablement = iota
	Enabled
	// Static is a unit that enabling does nothing to.
	Static
)

// Systemd is the service manager.
type Systemd interface {
	Enablement(ctx context.Context, unit string) (Enablement, error)
	// Enable makes the links that the unit's file asks for now.
	Enable(ctx context.Context, unit string) error
	// Disable removes every link to the unit, whatever its file asks for now.
	Disable(ctx context.Context, unit string) error
	// Failed says whether the unit is in the failed state.
	Failed(ctx context.Context, unit string) (bool, error)
	DaemonReload(ctx context.Context) error
	Reload(ctx context.Context, unit string) error
	Restart(ctx context.Context, unit string) error
}

// Boot is the running kernel and the boot loader.
type Boot interface {
	// ID differs from one boot to the next.
	ID(ctx context.Context) (string, error)
	// Arguments returns the running kernel's.
	Arguments(ctx context.Context) ([]string, error)
	// SetArguments chooses those of the next boot.
	SetArguments(ctx context.Context, arguments []string) error
	// Reboot returns only with an error, which may be ErrRebooted.
	Reboot(ctx context.Context) error
}

// Deployment is a bootable OS.
type Deployment struct {
	Image           string   `json:"image,omitempty"`
	ExtensionsImage string   `json:"extensionsImage,omitempty"`
	Extensions      []string `json:"extensions,omitempty"`
	KernelType      string   `json:"kernelType,omitempty"`
}

// Equal says whether two deployments are the same.
func (d Deployment) Equal(other Deployment) bool {
	return d.Image == other.Image && d.ExtensionsImage == other.ExtensionsImage && d.KernelType == other.KernelType &&
		slices.Equal(d.Extensions, other.Extensions)
}

// OS is the tool that changes the OS image.
type OS interface {
	Booted(ctx context.Context) (Deployment, error)
	// FIPS says whether the machine runs in FIPS mode, which is fixed when it is installed.
	FIPS(ctx context.Context) (bool, error)
	// Pull downloads what a deployment needs, and changes nothing.
	Pull(ctx context.Context, d Deployment) error
	// Stage prepares a deployment, locked: a reboot ignores it, and may lose it.
	Stage(ctx context.Context, d Deployment) error
	// Unlock makes the staged deployment the next to boot.
	Unlock(ctx context.Context) error
	// Discard drops the staged deployment, if there is one.
	Discard(ctx context.Context) error
}
