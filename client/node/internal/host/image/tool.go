package image

import (
	"context"
	"errors"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// errNoRollback is what a manager returns if it cannot choose among the deployments that are there.
var errNoRollback = errors.New("cannot change the order of deployments")

// deployment is one of ostree's.
type deployment struct {
	// id is "<commit>.<serial>", the name of its directory.
	id string
	// Deployment has an Image that is pinned by digest, and its Extensions are sorted.
	host.Deployment
	booted, staged bool
}

// manager is the program that manages a host's deployments. Each method may be repeated, and none reboots.
type manager interface {
	// deployments lists them in the order of the next boot, with a staged one first, locked or not.
	deployments(ctx context.Context) ([]deployment, error)
	// pull downloads what a deployment needs and stages nothing, or says why the program cannot make it.
	pull(ctx context.Context, want host.Deployment) error
	// stage makes a deployment while none is staged. It is locked from the first moment, so that a reboot ignores it.
	// A nil want means the booted OS. Nil arguments mean the booted deployment's; otherwise they are the whole command
	// line in its order and with its repeats, without ostree=.
	stage(ctx context.Context, want *host.Deployment, arguments []string) error
	// unlock makes the staged deployment the next to boot.
	unlock(ctx context.Context) error
	// discard drops the staged deployment, if there is one.
	discard(ctx context.Context) error
	// prefer makes a deployment the first in order while none is staged. It needs no network.
	prefer(ctx context.Context, id string) error
}
