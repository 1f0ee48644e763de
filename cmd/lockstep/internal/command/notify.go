package command

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// receiverTestTimeout is longer than the server waits for a receiver, so that its reason arrives.
const receiverTestTimeout = 30 * time.Second

func (a *app) notify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "notify",
		Short: "Add, list, test or delete the webhooks that are told of halts and rollouts",
		Example: `  lockstep notify add oncall - < webhook-url.txt
  lockstep notify test oncall`,
	}
	cmd.AddCommand(a.notifyAdd(), a.notifyList(), a.notifyTest(), a.notifyDelete())
	return cmd
}

func (a *app) notifyAdd() *cobra.Command {
	var req pb.CreateReceiverRequest
	cmd := &cobra.Command{
		Use:   "add NAME URL",
		Short: "Add a receiver, and print its signing secret",
		Long: `Add a receiver, such as an incoming webhook of Slack or Mattermost. From now on it gets a
JSON POST for each halt, approval that waits, finished rollout and stuck node.

The URL is a secret, and cannot be shown again. Write - for it to read it from standard
input, which keeps it out of the shell's history.

This prints only the secret with which a receiver can verify the posts, as Standard Webhooks
has it. That cannot be shown again either. A chat does not need it.`,
		Example: `  lockstep notify add oncall - < webhook-url.txt

  # Only for one team's pool
  lockstep notify add web-team https://chat.example.com/hooks/xyz --pool web`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 2 || !utf8.ValidString(strings.Join(args, " ")) { // The usual errors would repeat the URL.
				return fmt.Errorf("give one name and one URL, in UTF-8; the form is: %s", cmd.UseLine())
			}
			return arguments(cmd, args)
		},
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			if req.Name, req.Url = args[0], args[1]; req.GetUrl() == "-" {
				given, err := a.readSecret(ctx, "the URL")
				if err == nil {
					given, err = text.Decode(given)
				}
				if err != nil {
					return fmt.Errorf("reading the URL from standard input: %w", err)
				}
				req.Url = strings.TrimSpace(string(given))
			}
			return f.within(ctx, callTimeout, func(ctx context.Context) error {
				resp, err := f.Admin().CreateReceiver(ctx, &req)
				if err != nil {
					return err
				}
				a.say(resp.GetSigningSecret())
				if a.screen != nil {
					a.note("That secret verifies its notifications, and cannot be shown again. Now run: lockstep notify test " + req.GetName())
				}
				return nil
			})
		}),
	}
	cmd.Flags().StringArrayVar(&req.Pools, "pool", nil, "tell it only of the pool `NAME` (repeatable; default all)")
	must(cmd.RegisterFlagCompletionFunc("pool", a.complete(poolNames)))
	return cmd
}

func (a *app) notifyList() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List receivers, with what waits for each and how its last delivery went",
		Long: `List receivers, with the notifications that wait for each, and its last delivery or failure.

JSON and YAML have the list "receivers", with name, pools, author, createTime, waitingCount,
waitingTime, deliveryTime, failure, failureTime and droppedCount.`,
		Example: "  lockstep notify list",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().ListReceivers(ctx, &pb.ListReceiversRequest{})
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			a.table(show.Receivers(resp.GetReceivers(), time.Now()), "There are no receivers. Add one with `lockstep notify add`.")
			return nil
		}),
	}
	outputFlag(cmd, &output)
	return cmd
}

func (a *app) notifyTest() *cobra.Command {
	return &cobra.Command{
		Use:   "test NAME",
		Short: "Send a receiver one test now, and say whether it took it",
		Long: `Post a test to a receiver now. If the receiver does not take it, exit 1 with the reason.

The test comes from the server that you ask, whereas real notifications come from the leader.`,
		Example:           "  lockstep notify test oncall",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(receiverNames),
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			return f.within(ctx, receiverTestTimeout, func(ctx context.Context) error {
				resp, err := f.Admin().TestReceiver(ctx, &pb.TestReceiverRequest{Name: args[0]})
				if err == nil {
					a.say("receiver " + args[0] + " took the test " + resp.GetId())
				}
				return err
			})
		}),
	}
}

func (a *app) notifyDelete() *cobra.Command {
	return &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a receiver, and what waits for it",
		Example:           "  lockstep notify delete oncall",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(receiverNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().DeleteReceiver(ctx, &pb.DeleteReceiverRequest{Name: args[0]})
			if err != nil {
				return err
			}
			said := "receiver " + args[0] + " deleted"
			if waiting := int(resp.GetDiscardedCount()); waiting > 0 {
				said += ", with " + text.Count(waiting, "notification") + " that it had not taken"
			}
			a.say(said)
			return nil
		}),
	}
}

func receiverNames(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListReceivers(ctx, &pb.ListReceiversRequest{})
	return each(resp.GetReceivers(), (*pb.Receiver).GetName), err
}
