package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/progress"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// waiting holds the flags of a command that can wait for rollouts.
type waiting struct {
	wait    bool
	timeout time.Duration
	output  format
}

func (w *waiting) flags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&w.wait, "wait", false, "follow the rollout; exit 0 once it is complete, 1 if it halts or time runs out")
	durationFlag(cmd, &w.timeout, "timeout", "stop waiting after this long, such as 10m; 0 is no limit")
}

// await follows the pools' rollouts and tells how they ended. It returns the pools as it last saw them, also with an error.
func (a *app) await(ctx context.Context, f *fleet, how waiting, names []string, since time.Time) ([]*pb.Pool, error) {
	if how.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, how.timeout)
		defer cancel()
	}
	pools, err := progress.Wait(ctx, f.Client, progress.Options{Pools: names, Since: since, Out: a.stderr, Screen: a.screen})
	var halted, unfinished []string
	for _, p := range pools {
		standing := fmt.Sprintf("pool %s (%s): %s", p.GetName(), show.Counts(p)+show.Stage(p), p.GetMessage())
		switch {
		case p.GetHalted():
			halted = append(halted, standing)
			for _, line := range show.Culprit(p.GetCulprit()) {
				a.note("pool " + p.GetName() + ": " + line)
			}
		case client.Updated(p):
			a.updated(p, how.output)
		case p.GetSpec() == nil:
			unfinished = append(unfinished, "pool "+p.GetName()+": the server has not answered")
		default:
			unfinished = append(unfinished, standing)
		}
	}
	switch {
	case errors.Is(err, client.ErrHalted):
		for _, standing := range unfinished {
			a.note("not waiting any longer for " + standing)
		}
		err = errors.New(strings.Join(halted, "; "))
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("timed out after %s, and the rollout goes on; %s", how.timeout, strings.Join(unfinished, "; "))
	case errors.Is(err, context.Canceled):
		err = fmt.Errorf("%w, and the rollout goes on; `lockstep status` tells how far it is", errInterrupted)
	}
	return pools, err
}

func (a *app) updated(p *pb.Pool, output format) {
	if !output.structured() {
		line := fmt.Sprintf("pool %s is updated: %d/%d nodes run %s", p.GetName(), p.GetUpdatedCount(), p.GetNodeCount(),
			cmp.Or(p.GetTarget(), "no target"))
		// A pool completes without its held nodes, and without the offline ones that it ignores. It may also still soak.
		if p.GetUpdatedCount() < p.GetNodeCount() || p.GetUpdatedCount() > 0 && p.GetStep() > 0 {
			line += "; " + p.GetMessage()
		}
		a.say(line)
	}
	if hold := show.ReleaseHold(p); hold != "" {
		a.warn(fmt.Sprintf("pool %s is held on its old target (ReleaseIncomplete), and its newer configs are NOT rolled out: %s; "+
			"apply the rest of the release", p.GetName(), hold))
	}
}
