package command

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// completionTimeout is short, as someone has pressed Tab and is waiting.
const completionTimeout = time.Second

// addCompletion adds cobra's completion command, with examples.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	examples := map[string]string{
		"bash":       "  source <(lockstep completion bash)",
		"zsh":        `  lockstep completion zsh > "${fpath[1]}/_lockstep"`,
		"fish":       "  lockstep completion fish > ~/.config/fish/completions/lockstep.fish",
		"powershell": "  lockstep completion powershell | Out-String | Invoke-Expression",
	}
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Short, cmd.Example = "Print a shell's completion script", examples["bash"]+"\n"+examples["zsh"]
			cmd.Long = `Print a shell's completion script. The names of pools, nodes, configs, secrets and tokens come
from the server, if it answers within a second.`
			for _, shell := range cmd.Commands() {
				shell.Example = examples[shell.Name()]
			}
		}
	}
}

// lister returns the names to complete.
type lister func(context.Context, *fleet) ([]string, error)

// complete offers nothing if the server cannot be asked: an error would only garble the prompt.
func (a *app) complete(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		f, err := a.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer func() { _ = f.Close() }()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		names, _ := list(ctx, f)
		var offers []cobra.Completion
		for _, name := range names {
			if strings.HasPrefix(name, typed) {
				offers = append(offers, text.Line(name))
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeArgument completes a command's first argument.
func (a *app) completeArgument(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.complete(list)(cmd, args, typed)
	}
}

// nameFlag adds a flag whose value is the name of something on the server.
func (a *app) nameFlag(cmd *cobra.Command, value *string, name, usage string, list lister) {
	cmd.Flags().StringVar(value, name, "", usage)
	must(cmd.RegisterFlagCompletionFunc(name, a.complete(list)))
}

// noCompletion keeps the shell from offering files for flags that take none.
func noCompletion(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		must(cmd.RegisterFlagCompletionFunc(flag, cobra.NoFileCompletions))
	}
}

func each[T any](items []T, name func(T) string) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return names
}

func poolNames(ctx context.Context, f *fleet) ([]string, error) {
	pools, err := f.Pools(ctx, nil)
	return each(pools, (*pb.Pool).GetName), err
}

func nodeNames(ctx context.Context, f *fleet) ([]string, error) {
	nodes, err := f.Nodes(ctx, nil)
	return each(nodes, (*pb.Node).GetName), err
}

func heldNodeNames(ctx context.Context, f *fleet) ([]string, error) {
	nodes, err := f.Nodes(ctx, nil)
	return each(slices.DeleteFunc(nodes, func(n *pb.Node) bool { return n.GetHeldBy() == "" }), (*pb.Node).GetName), err
}

// targetNames offers the targets that an approval would be taken for.
func targetNames(ctx context.Context, f *fleet) ([]string, error) {
	pools, err := f.Pools(ctx, nil)
	return each(slices.DeleteFunc(pools, func(p *pb.Pool) bool { return !p.GetAwaitingApproval() }), (*pb.Pool).GetTarget), err
}

func ownerNames(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListConfigs(ctx, &pb.ListConfigsRequest{})
	owners := slices.DeleteFunc(each(resp.GetConfigs(), (*pb.Config).GetOwner), func(owner string) bool { return owner == "" })
	slices.Sort(owners)
	return slices.Compact(owners), err
}

func configNames(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListConfigs(ctx, &pb.ListConfigsRequest{})
	return each(resp.GetConfigs(), (*pb.Config).GetName), err
}

func renderedNames(ctx context.Context, f *fleet) ([]string, error) {
	pools, err := poolNames(ctx, f)
	if err != nil {
		return nil, err
	}
	resp, err := f.Admin().ListRendered(ctx, &pb.ListRenderedRequest{})
	return append(pools, each(resp.GetRendered(), (*pb.RenderedConfig).GetName)...), err
}

func packageNames(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListPackages(ctx, &pb.ListPackagesRequest{})
	return slices.Compact(each(resp.GetPackages(), (*pb.PackageVersion).GetName)), err
}

func tokenIDs(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListTokens(ctx, &pb.ListTokensRequest{})
	return each(resp.GetTokens(), (*pb.Token).GetId), err
}

func userNames(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListUsers(ctx, &pb.ListUsersRequest{})
	return each(resp.GetUsers(), (*pb.Principal).GetName), err
}

func revisionNumbers(ctx context.Context, f *fleet) ([]string, error) {
	resp, err := f.Admin().ListRevisions(ctx, &pb.ListRevisionsRequest{})
	return each(resp.GetRevisions(), func(r *pb.Revision) string { return fmt.Sprint(r.GetNumber()) }), err
}
