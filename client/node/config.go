package node

import (
	"log/slog"
	"time"
)

// Config says which machine a daemon manages, and for which fleet.
type Config struct {
	// Servers are HOST:PORT addresses, tried in order. After the first start, empty means the ones last given.
	Servers []string
	// Token is needed for the first start only.
	Token string
	// Name is the node's name. Empty means the name that it joined under, or at first the host name.
	Name string
	// Root is the directory that stands for a sandbox's /, and empty on a real host. The daemon's state is in its
	// var/lib/lockstep.
	Root string
	// Sandbox makes a stand-in play systemd, accounts, the boot loader and the OS. Without it, the daemon
	// changes the machine that it runs on.
	Sandbox bool
	// SandboxRebootTime is how long the sandbox stays down in a reboot.
	SandboxRebootTime time.Duration
	// HooksDir holds drain.d, pre-reboot.d, health.d and undrain.d. Empty means etc/lockstep/hooks under Root.
	HooksDir string
	// Logger takes the daemon's log. Nil discards it.
	Logger *slog.Logger
}
