package update

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The steps touch the world through these and the host alone, so that the simulation can run them in one of its own.

// Journal is as journal.Journal.
type Journal interface {
	Read() (journal.State, <-chan struct{})
	Update(edit func(*journal.State)) error
	Note(edit func(*journal.State))
}

// Link is as link.Link.
type Link interface {
	Assignment() (*pb.Assignment, <-chan struct{})
	Drain(ctx context.Context, req *pb.DrainRequest) (*pb.DrainProgress, error)
	Redial()
}

// Workspace is as workspace.Disk.
type Workspace interface {
	Download(ctx context.Context, s journal.State, target journal.Ref) error
	Expand(ctx context.Context, s journal.State, a *journal.Attempt, inputs *pb.Inputs) error
	Plan(ctx context.Context, a *journal.Attempt, options resource.Options) (*resource.Plan, error)
	Preview(ctx context.Context, a journal.Attempt, options resource.Options) *pb.NodePlan
	Stored(ctx context.Context, a journal.Attempt) (*resource.Plan, error)
	Drifted(ctx context.Context, s journal.State) ([]string, error)
	Outdated(ctx context.Context, s journal.State) []string
	Finish(ctx context.Context, s journal.State) (saved []string)
}

// Hooks is as hooks.Runner.
type Hooks interface {
	List(kind hooks.Kind) ([]string, error)
	IsAt(kind hooks.Kind, name, path string) bool
	Run(ctx context.Context, kind hooks.Kind, name string) error
	RunFile(ctx context.Context, kind hooks.Kind, name, path string) error
}

// Clock is time.
type Clock interface {
	Now() time.Time
	// Sleep waits for d, and says whether ctx is still live.
	Sleep(ctx context.Context, d time.Duration) bool
	// Tick calls tick now, and then beside the caller after each wait that it returns, until one is not positive.
	// Once stop has returned, tick does not run.
	Tick(tick func(first bool) time.Duration) (stop func())
}

// RealClock is the machine's.
type RealClock struct{}

// Now implements Clock.
func (RealClock) Now() time.Time { return time.Now() }

// Sleep implements Clock.
func (RealClock) Sleep(ctx context.Context, d time.Duration) bool {
	defer progress.Awaiting(ctx)()
	return backoff.Sleep(ctx, d)
}

// Tick implements Clock.
func (RealClock) Tick(tick func(first bool) time.Duration) func() {
	ctx, stop := context.WithCancel(context.Background())
	var ticking sync.WaitGroup
	wait := tick(true)
	ticking.Go(func() {
		for wait > 0 && backoff.Sleep(ctx, wait) {
			wait = tick(false)
		}
	})
	return func() { stop(); ticking.Wait() }
}
