package command

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func (a *app) render() *cobra.Command {
	var from sources
	var node standIn
	var file string
	output := formatYAML
	cmd := &cobra.Command{
		Use:   "render -f PATH",
		Short: "Merge configs into one, and print it",
		Long: `Merge configs, and print the result as one MachineConfig. No server is needed. A warning says if
a pool with these configs would be held.

Without --pool, every config given is merged. With --pool, the MachineConfigPool of that name
selects the configs if the input has one. Otherwise the configs with that role are merged. A
config that names no role gets that one. KubeletConfigs and ContainerRuntimeConfigs are matched
against the pools in the input, and against worker, master and the pool named.

With --node, templates are expanded as for a node of that name, with its node_values and the
labels and facts that are given here. Secrets stay placeholders. Without --node, templates are
shown unexpanded.

-o ignition prints spec.config alone. Without --node, that leaves out the files and units that
have a template or a secret. --file prints only one file, unit file or drop-in.` + inputHelp,
		Example: `  # What would the workers run?
  lockstep render -f configs/ --pool worker

  # What would one of them write?
  lockstep render -f configs/ --pool worker --node web-1 --label rack=r7 --file /etc/app.conf

  # Only the Ignition config
  lockstep render -f chrony.yaml -f ssh.yaml -o ignition`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			n, err := node.read(cmd)
			switch {
			case err != nil:
				return err
			case cmd.Flags().Changed("file") && !path.IsAbs(file):
				return usageError("--file takes a path on the machine, such as /etc/chrony.conf; give the configs with -f")
			case file != "" && cmd.Flags().Changed("output"):
				return usageError("--file prints a file as it is; leave out --output")
			}
			document, err := interruptible(cmd.Context(), func() ([]byte, error) { return a.merge(cmd.Context(), from, n, output, file) })
			switch {
			case err != nil:
				return err
			case file != "" && a.terminal != nil:
				_, err = fmt.Fprint(a.stdout, text.Block(string(document)))
				return err
			case file != "":
				_, err = a.stdout.Write(document)
				return err
			}
			return a.document(output, document)
		},
	}
	a.sourceFlags(cmd, &from, "render for the pool `NAME`")
	node.flags(cmd)
	cmd.Flags().StringVar(&file, "file", "", "print only the contents of the file at `PATH`")
	must(cmd.RegisterFlagCompletionFunc("file", cobra.NoFileCompletions))
	outputFlag(cmd, &output, formatIgnition)
	return cmd
}

// merge returns the rendered config in JSON, or the contents of one of its files. The node may be nil.
func (a *app) merge(ctx context.Context, from sources, node *renderer.Node, output format, file string) ([]byte, error) {
	objects, err := a.objects(ctx, from)
	if err != nil {
		return nil, err
	}
	configs, pool, doubts, err := chosen(objects, from.pool)
	if err != nil {
		return nil, err
	}
	rendered, found := renderer.Render(configs)
	if rendered != nil {
		var told renderer.Diagnostics
		rendered, told = expanded(rendered, node, output, inputLoader(objects, rendered))
		found = append(found, told...)
	}
	if rendered != nil && rendered.Held != "" {
		found = append(found, warning("a pool with these configs would be held (ReleaseIncomplete): "+rendered.Held))
	}
	if rendered != nil && output == formatIgnition && slices.ContainsFunc(rendered.Origins, outsideIgnition) {
		found = append(found,
			warning("an Ignition config has no place for spec.kernelArguments, osImageURL, extensions, kernelType or fips; -o yaml shows them"))
	}
	if rendered != nil && output == formatIgnition && rendered.HasExtras() {
		found = append(found,
			warning("an Ignition config has no place for packages, absent paths, rules, checks, values or ssh_keys_exclusive; -o yaml shows them"))
	}
	if err := a.diagnose(append(doubts, found...)); err != nil {
		return nil, err
	}
	load := inputLoader(objects, rendered)
	if file != "" {
		return a.renderedFile(rendered, file, load)
	}
	if output != formatIgnition {
		return rendered.MachineConfig(rendered.Name(pool), load)
	}
	return rendered.Ignition(load)
}

func inputLoader(objects *renderer.Objects, rendered *renderer.Rendered) renderer.Loader {
	return func(blob *pb.Blob) ([]byte, error) {
		for _, contents := range []map[string][]byte{objects.Contents, rendered.Contents} {
			if data, ok := contents[blob.GetDigest()]; ok {
				return data, nil
			}
		}
		return nil, fmt.Errorf("the contents with digest %s are not in the input", blob.GetDigest())
	}
}

func outsideIgnition(o *pb.Origin) bool {
	return slices.Contains([]string{"kernelArgument", "extension", "osImage", "extensionsImage", "kernelType", "fips"}, o.GetKind())
}

// chosen returns the configs to merge for --pool, and the pool's name for the result.
func chosen(objects *renderer.Objects, pool string) (configs []*renderer.Config, name string, doubts renderer.Diagnostics, err error) {
	if pool == "" {
		if roles := byRole(objects.Configs); len(roles) == 1 {
			name = placement.LastRole(objects.Configs[0].Roles())
		}
		return objects.Configs, cmp.Or(name, "all"), nil, nil
	}
	pools := assumePools(objects.Pools, placement.Master, placement.Worker, pool)
	spec := pools[slices.IndexFunc(pools, func(p *pb.PoolSpec) bool { return p.GetName() == pool })]
	if configs, err = renderer.Select(spec, pools, objects.Configs); err != nil {
		return nil, "", nil, err
	}
	for _, c := range objects.Configs {
		if c.PoolSelector() != "" && !matchesAny(c, pools) {
			d := warning(fmt.Sprintf("%s is left out, as no pool in the input has the labels %s; give its MachineConfigPool too",
				c.Name(), c.PoolSelector()))
			d.File, doubts = c.File(), append(doubts, d)
		}
	}
	if len(configs) == 0 {
		doubts = append(doubts, warning("no config in the input is for pool "+pool+", so the result is empty"))
	}
	return configs, pool, doubts, nil
}
