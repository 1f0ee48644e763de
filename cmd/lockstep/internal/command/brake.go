package command

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// costLimit is the value of --max-cost. The zero value is no limit.
type costLimit string

func (l costLimit) cost() pb.Cost { return pb.Cost(pb.Cost_value["COST_"+strings.ToUpper(string(l))]) }

func maxCostFlag(cmd *cobra.Command, limit *costLimit, usage string) {
	choiceFlag(cmd, limit, "max-cost", "", usage, "write", "reload", "restart", "drain", "reboot")
}

// checkLimitKnown fails for a server of protocol level 1, which would ignore a limit and say nothing.
func (f *fleet) checkLimitKnown(ctx context.Context, limit costLimit) error {
	if limit == "" {
		return nil
	}
	return f.within(ctx, callTimeout, func(ctx context.Context) error {
		server, err := f.Admin().GetVersion(ctx, &pb.GetVersionRequest{})
		if err == nil && server.GetProtocolLevel() < 2 {
			return fmt.Errorf("the server's version %s knows no --max-cost; upgrade the server first", server.GetVersion())
		}
		return err
	})
}

// atTerminal says whether a person can be asked a question. No end of a pipe can.
func atTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// confirmReboots asks before a change that would reboot nodes. It returns the revision that the answer holds for.
func (a *app) confirmReboots(ctx context.Context, f *fleet, req *pb.PlanRequest) (revision int32, err error) {
	req.Contents = pb.Disclosure_DISCLOSURE_NONE
	plan, err := f.plan(ctx, req)
	if refusal, ok := errors.AsType[*client.RefusedError](err); ok {
		err = cmp.Or(a.diagnose(refusal.Diagnostics), err)
	}
	if err != nil {
		return 0, err
	}
	reboots := int(plan.GetTally().GetReboot())
	if reboots == 0 {
		return plan.GetRevision(), nil
	}
	if err := a.diagnose(plan.GetWarnings()); err != nil {
		return 0, err
	}
	show.Reboots(a.stderr, plan)
	return plan.GetRevision(), a.confirm(ctx, "Go ahead, and reboot "+text.Count(reboots, "node")+"?")
}

// confirm asks a question, and returns nil for a yes.
func (a *app) confirm(ctx context.Context, question string) error {
	fmt.Fprint(a.stderr, question+" [y/N] ")
	answer, err := interruptible(ctx, func() (string, error) { return bufio.NewReader(a.stdin).ReadString('\n') })
	if err != nil {
		fmt.Fprintln(a.stderr)
	}
	if ctx.Err() != nil {
		return errInterrupted
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("not confirmed")
	}
	return nil
}
