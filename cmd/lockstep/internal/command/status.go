package command

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	noPools = "There are no pools. Apply a MachineConfigPool with `lockstep apply -f FILE`."
	joining = "To add one, make a token with `lockstep token create` and give it to `lockstep-node install` on the machine."
)

// fewSlots keeps one busy pool from pushing the others off the screen.
const fewSlots = 10

func (a *app) status() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show where every pool stands",
		Long: `Show each pool's state, counts and target. A second line says what the pool waits for, and which
command would move it on. A pool with failures also has their cause, and the command that undoes
it. The pool's ten oldest slots follow, each with its node, its age, the node's phase and what
the node is doing. Nodes that are in no pool are counted at the end.

  worker  Updating  1/4 updated, 1 updating, 1 held, step 2/2  rendered-worker-5f1c0e9a…
    web-2 holds the only slot: Drained for 4s
      web-2  slot for 11m  Drained for 4s  staging

A pool's state is the first that applies of Halted, Paused, Held, Degraded, Updated and
Updating.` + poolFieldsHelp,
		Example: `  lockstep status
  lockstep status -o json | jq -r '.pools[] | select(.halted) | .name'`,
		Args: arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().ListPools(ctx, &pb.ListPoolsRequest{})
			if err != nil {
				return err
			}
			if resp.GetReadOnly() != "" {
				a.warn(resp.GetReadOnly())
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			show.Status(a.stdout, resp.GetPools(), fewSlots, time.Now())
			if len(resp.GetPools()) == 0 {
				a.note(noPools)
			} else if !slices.ContainsFunc(resp.GetPools(), func(p *pb.Pool) bool { return p.GetNodeCount() > 0 }) {
				a.note("No pool has a node. " + joining)
			}
			if n := int(resp.GetUnplacedCount()); n > 0 {
				fmt.Fprintf(a.stdout, "%s in no pool; `lockstep get nodes` says why\n", text.Count(n, "node"))
			}
			return nil
		}),
	}
	outputFlag(cmd, &output)
	return cmd
}
