package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) secret() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Set, list or delete the secrets that configs name",
		Example: `  lockstep secret set db/password --pool web < password.txt
  lockstep secret list`,
	}
	cmd.AddCommand(a.secretSet(), a.secretList(), a.secretDelete())
	return cmd
}

// holderFlags adds --pool and --node. Usage has a %s for "pool" or "node".
func (a *app) holderFlags(cmd *cobra.Command, pools, nodes *[]string, usage string) {
	cmd.Flags().StringArrayVar(pools, "pool", nil, fmt.Sprintf(usage, "pool"))
	cmd.Flags().StringArrayVar(nodes, "node", nil, fmt.Sprintf(usage, "node"))
	must(cmd.RegisterFlagCompletionFunc("pool", a.complete(poolNames)))
	must(cmd.RegisterFlagCompletionFunc("node", a.complete(nodeNames)))
}

func (a *app) secretSet() *cobra.Command {
	var (
		req pb.SetSecretRequest
		how waiting
	)
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Give pools or nodes a secret's value, and roll it out",
		Long: `Give pools or nodes a secret's value. Either all that are named get it, or none does. At least
one --pool or --node is required, and a node's own value beats its pool's.

The value is standard input, byte for byte, from 1 byte to 256 KiB. On a terminal the command
asks for one line, and does not show it. No command gives a value back.

The command prints whether each holder's value is set or unchanged, and what rolls out. A new
value rolls out as a config does, under each pool's policy. --wait waits for the holders' pools
that use the secret, even if nothing changed.` + secretChangesHelp + waitHelp,
		Example: `  lockstep secret set db/password --pool web --pool batch --wait < password.txt

  # A key of its own for one machine
  lockstep secret set tls/key --node web-1 < web-1.key`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 { // The usual error would repeat what is probably the value.
				return errors.New("the value is standard input, and no argument, since other users can see those; the form is: " + cmd.UseLine())
			}
			return arguments(cmd, args)
		},
		ValidArgsFunction: a.completeArgument(secretNames),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if len(req.GetPools())+len(req.GetNodes()) == 0 {
				return usageError("say who gets the secret, with --pool NAME or --node NAME")
			}
			return expand.CheckSecretName(args[0])
		},
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) (err error) {
			req.Name = args[0]
			if req.Value, err = a.readSecret(ctx, req.GetName()); err != nil {
				return fmt.Errorf("%w; nothing was changed", err)
			}
			return a.changeSecret(ctx, f, how, "set", func(ctx context.Context) (secretResponse, error) {
				resp, err := f.Admin().SetSecret(ctx, &req)
				if isLineWithNewline(req.GetValue()) && slices.ContainsFunc(resp.GetChanges(), (*pb.SecretChange).GetChanged) {
					a.note("note: the newline at the end is part of the value; `printf %s` adds none")
				}
				return resp, err
			})
		}),
	}
	a.holderFlags(cmd, &req.Pools, &req.Nodes, "give it to the %s `NAME` (repeatable)")
	how.flags(cmd)
	outputFlag(cmd, &how.output)
	return cmd
}

func (a *app) secretDelete() *cobra.Command {
	var (
		req pb.DeleteSecretRequest
		how waiting
	)
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a secret that is not in use",
		Long: `Delete a secret, from all pools and nodes unless some are named. This is refused if it would
leave a pool without a secret that its target uses, or a node without a secret of a config that
it still runs. A node that loses its own value updates to its pool's value.` + secretChangesHelp + waitHelp,
		Example: `  lockstep secret delete db/old-password
  lockstep secret delete db/password --node web-1 --wait`,
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(secretNames),
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			req.Name = args[0]
			return a.changeSecret(ctx, f, how, "deleted", func(ctx context.Context) (secretResponse, error) {
				return f.Admin().DeleteSecret(ctx, &req)
			})
		}),
	}
	a.holderFlags(cmd, &req.Pools, &req.Nodes, "delete it only from the %s `NAME` (repeatable)")
	how.flags(cmd)
	outputFlag(cmd, &how.output)
	return cmd
}

// secretResponse is that of a set or a delete.
type secretResponse interface {
	proto.Message
	GetChanges() []*pb.SecretChange
}

// changeSecret makes a call, says what follows from it, and waits for the pools that use the secret if it is asked to.
func (a *app) changeSecret(ctx context.Context, f *fleet, how waiting, done string, call func(context.Context) (secretResponse, error)) error {
	var resp secretResponse
	err := f.within(ctx, min(cmp.Or(how.timeout, callTimeout), callTimeout), func(ctx context.Context) (err error) {
		resp, err = call(ctx)
		return err
	})
	if errors.Is(err, errNoAnswer) {
		return fmt.Errorf("%w; `lockstep secret list` tells whether the secret was %s", err, done)
	} else if err != nil {
		return err
	}
	var since time.Time
	pools := map[string]bool{}
	for _, change := range resp.GetChanges() {
		if !how.output.structured() {
			a.say(show.SecretChange(change, done))
		}
		for _, use := range change.GetSecret().GetUses() {
			pools[use.GetPool()] = true
		}
		if _, isSet := resp.(*pb.SetSecretResponse); isSet {
			since = change.GetSecret().GetTime().AsTime()
		}
	}
	if how.output.structured() {
		err = a.encode(how.output, resp)
	}
	if err != nil || len(pools) == 0 {
		return err
	}
	a.warnOfStandstill(ctx, f, pools, how.wait)
	if how.wait {
		_, err = a.await(ctx, f, how, slices.Sorted(maps.Keys(pools)), since)
	}
	return err
}

// warnOfStandstill keeps an operator from taking a leaked value for replaced where nodes will not update. A wait
// tells of a pause or a halt itself, but ends without the nodes that are held.
func (a *app) warnOfStandstill(ctx context.Context, f *fleet, names map[string]bool, waits bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	pools, _ := f.Pools(ctx, nil) // The change has been made, so the command must not fail now.
	for _, p := range pools {
		if !names[p.GetName()] {
			continue
		}
		if !waits && !client.Updated(p) && (p.GetPaused() || p.GetHalted()) {
			a.warn("no node of pool " + p.GetName() + " starts yet: " + p.GetMessage())
		}
		if held := int(p.GetHeldCount()); held > 0 {
			a.warn(fmt.Sprintf("pool %s has %s, and a held node keeps the value that it has until `lockstep node unhold`",
				p.GetName(), text.Count(held, "held node")))
		}
	}
}

func (a *app) secretList() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List secrets and where each is used, without their values",
		Long: `List each secret's holder, version, time and author, and the files and configs that use it. The
list shows no value, size or hash, so viewers may see it.

JSON and YAML have the list "secrets", with name, pool, node, version, time, author and uses
(pool, config, path).`,
		Example: "  lockstep secret list",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().ListSecrets(ctx, &pb.ListSecretsRequest{})
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			a.table(show.Secrets(resp.GetSecrets()), "There are no secrets. Set one with `lockstep secret set NAME --pool POOL`.")
			return nil
		}),
	}
	outputFlag(cmd, &output)
	return cmd
}

func secretNames(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListSecrets(ctx, &pb.ListSecretsRequest{})
	return slices.Compact(each(resp.GetSecrets(), (*pb.Secret).GetName)), err
}
