// Package driver is what apt and dnf have in common: what is asked of each, and the rules that both follow.
package driver

import (
	"context"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
)

// Driver is one family's tools.
type Driver interface {
	Name() string
	// Architecture is the machine's own, as the family spells it.
	Architecture() string

	// Stamp changes whenever the database does, and Holder names the program that has locked it, if any. Both are cheap.
	Stamp() string
	Holder() string
	// Read may leave the marks out unless it is asked for them, since dnf may not start in the middle of an upgrade.
	Read(ctx context.Context, marks bool) (Database, error)
	Waiting(ctx context.Context, db Database, refresh bool) ([]host.WaitingUpgrade, error)
	Updaters(ctx context.Context) ([]host.Updater, error)

	// Resolve returns the changes that a request comes to, in any order. With fetch, it also stores their archives. Of the
	// marks, it sets only those of packages that are new.
	Resolve(ctx context.Context, r Request, tree host.Tree, fetch bool) ([]host.PackageChange, error)
	// Consistent says which dependency some changes would break, or what else they would drag along. It uses no network.
	Consistent(ctx context.Context, changes []host.PackageChange) error

	// Save is called just before a package changes, and returns what its rollback needs.
	Save(ctx context.Context, changes []host.PackageChange) (map[string]Saved, error)
	// Prepare returns the job that makes a pass.
	Prepare(ctx context.Context, p Pass) (job.Job, error)
	// Incomplete lists the packages that lack files which a rollback should have brought back.
	Incomplete(changes []host.PackageChange) []string
	// Finish sets the marks of some changes that have been made, and puts back what the database had of them.
	Finish(ctx context.Context, changes []host.PackageChange, saved map[string]Saved) error
	// Tidy takes away what Prepare put on the machine.
	Tidy() error
	// Rebuilds says whether the archive of an installed package can be made again from the machine.
	Rebuilds() bool
}

// Saved is what is kept of a package from just before it changed.
type Saved struct {
	// Paths are its configuration files on both sides, and Leftovers the names under which the tools may put copies of them.
	Paths     []string `json:"paths,omitempty"`
	Leftovers []string `json:"leftovers,omitempty"`
	// Recorded is dpkg's record of its conffiles.
	Recorded string `json:"recorded,omitempty"`
	// Absent are the paths of the new version that were not there. They are forgotten once the change is finished.
	Absent []string `json:"absent,omitempty"`
	// Held is set by a rollback that finds the package held.
	Held bool `json:"held,omitempty"`
}

// Force is how far a pass may go. A rollback tries each in turn.
type Force int

const (
	// Gently runs every script, and respects every dependency.
	Gently Force = iota
	// WithoutFirstScripts skips the scripts that the version which goes would run before its files go.
	WithoutFirstScripts
	// WithoutScripts skips all the scripts of the version that goes.
	WithoutScripts
)

// Pass is one try at some changes.
type Pass struct {
	// Changes are those that are still to be made, or to be made again. All of them have the archives that they need.
	Changes []host.PackageChange
	Undo    bool
	Force   Force
	// Interrupted means that an earlier pass failed or was cut short.
	Interrupted bool
	// AfterUndo means that such a pass was a rollback's, which may have taken scripts away.
	AfterUndo bool
	// Path is the PATH for the packages' scripts.
	Path string
}
