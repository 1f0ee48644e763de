package command

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) token() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Create, list or revoke the tokens that machines join with",
		Example: `  lockstep token create --ttl 1h --uses 1
  lockstep token list`,
	}
	cmd.AddCommand(a.tokenCreate(), a.tokenList(), a.tokenRevoke())
	return cmd
}

func (a *app) tokenCreate() *cobra.Command {
	var (
		req                    pb.CreateTokenRequest
		labels                 []string
		ignition, preinstalled bool
	)
	ttl := 24 * time.Hour
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a join token, and print it",
		Long: `Make a join token, and print only that on standard output. It cannot be shown again.

The token fixes the labels of the nodes that join with it. With no node-role.kubernetes.io/
label, they get the worker one. With --hold, nothing changes on those nodes until 'lockstep node
unhold'.

--replace is for a reinstalled machine. The token then works once, for that name alone, and cuts
off the machine that has the name. The node keeps its labels, slot, failures and events.

Ignition is the program that sets a new machine up at its first boot. With --ignition, the
command prints an Ignition config that holds the token. A machine that boots with it gets its
pool's config from the server, and joins. Add --preinstalled if the machines' image has
lockstep-node, so that they download none.`,
		Example: `  # For any number of workers, for a day
  lockstep token create

  # For one machine of the pool infra
  lockstep token create --label node-role.kubernetes.io/infra= --ttl 1h --uses 1

  # For machines in service: see what each would change before it does
  lockstep token create --hold

  # For machines that are provisioned by Ignition
  lockstep token create --ignition > worker.ign`,
		Args: arguments,
		PreRunE: func(*cobra.Command, []string) (err error) {
			if ttl == 0 {
				return usageError("--ttl must be more than 0, as every token expires; write 8760h for a year")
			}
			if req.GetMaxUses() < 0 {
				return usageError("--uses must not be negative; leave it out for any number of nodes")
			}
			if ignition {
				req.Ignition = &pb.IgnitionOptions{Preinstalled: preinstalled}
			} else if preinstalled {
				return usageError("--preinstalled is about what Ignition downloads, so it needs --ignition")
			}
			req.Ttl = durationpb.New(ttl)
			req.Labels, err = parseLabels(labels)
			return err
		},
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().CreateToken(ctx, &req)
			if err != nil {
				return err
			}
			if req.GetHold() && !resp.GetToken().GetHold() {
				return errors.New("this server is of a release that cannot hold nodes; upgrade it")
			}
			if ignition {
				if resp.GetIgnition() == "" {
					return errors.New("this server is of a release that does not serve first boot; upgrade it")
				}
				fmt.Fprint(a.stdout, resp.GetIgnition())
				return nil
			}
			a.say(resp.GetSecret())
			if a.screen != nil {
				a.note(fmt.Sprintf("On the machine, run: sudo lockstep-node install --server %s --token TOKEN", strings.Join(f.servers, ",")))
			}
			return nil
		}),
	}
	cmd.Flags().StringArrayVar(&labels, "label", nil, "give its nodes the label `KEY=VALUE` (repeatable)")
	durationFlag(cmd, &ttl, "ttl", "how long it works")
	cmd.Flags().Int32Var(&req.MaxUses, "uses", 0, "let only `N` nodes join with it (default any number)")
	cmd.Flags().BoolVar(&req.Hold, "hold", false, "hold its nodes when they join")
	cmd.Flags().StringVar(&req.Replace, "replace", "", "let one reinstalled machine take over the node `NAME`")
	cmd.Flags().BoolVar(&ignition, "ignition", false, "print an Ignition config that holds the token")
	cmd.Flags().BoolVar(&preinstalled, "preinstalled", false, "with --ignition, do not download lockstep-node")
	must(cmd.RegisterFlagCompletionFunc("replace", a.complete(nodeNames)))
	noCompletion(cmd, "label", "uses")
	return cmd
}

func (a *app) tokenList() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List join tokens, without their secrets",
		Long: `List join tokens, without their secrets.

JSON and YAML have the list "tokens", with id, labels, createTime, expireTime, maxUses, uses,
author, revokedBy, replace and hold.`,
		Example: "  lockstep token list",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().ListTokens(ctx, &pb.ListTokensRequest{})
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			a.table(show.Tokens(resp.GetTokens(), time.Now()), "There are no tokens. Make one with `lockstep token create`.")
			return nil
		}),
	}
	outputFlag(cmd, &output)
	return cmd
}

func (a *app) tokenRevoke() *cobra.Command {
	return &cobra.Command{
		Use:               "revoke ID",
		Short:             "Stop a join token from working",
		Long:              "Stop a join token from working. Give its id, or the whole token. Nodes that joined with it stay.",
		Example:           "  lockstep token revoke k3xq7mzp",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(tokenIDs),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().RevokeToken(ctx, &pb.RevokeTokenRequest{Id: args[0]})
			if err != nil {
				return err
			}
			a.say("token " + resp.GetToken().GetId() + " revoked")
			return nil
		}),
	}
}
