package command

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

const roleLabel = "machineconfiguration.openshift.io/role"

func (a *app) render() *cobra.Command {
	var from sources
	output := formatYAML
	cmd := &cobra.Command{
		Use:   "render -f PATH",
		Short: "Merge configs into one, and print it",
		Long: `Merge configs into one rendered config, and print it. No server is needed.

Without --pool, every config given is merged. With --pool, the MachineConfigPool of that name
selects the configs if the input has one; otherwise those with that role, or none, are merged.`,
		Example: `  # What would the workers run?
  lockstep render -f configs/ --pool worker

  # Only the Ignition config
  lockstep render -f chrony.yaml -f ssh.yaml -o ignition`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			document, err := interruptible(cmd.Context(), func() ([]byte, error) { return a.merge(cmd.Context(), from, output) })
			if err != nil {
				return err
			}
			return a.document(output, document)
		},
	}
	a.sourceFlags(cmd, &from, "render for the pool `NAME`, which is also the role of configs that name none")
	outputFlag(cmd, &output, formatIgnition)
	return cmd
}

// objects reads and checks the files, and prints what is wrong with them.
func (a *app) objects(ctx context.Context, from sources) (*renderer.Objects, error) {
	files, err := a.read(ctx, from)
	if err != nil {
		return nil, err
	}
	objects, found := renderer.Read(files, renderer.Options{Pool: from.pool})
	return objects, a.diagnose(found)
}

// merge returns the rendered config in JSON.
func (a *app) merge(ctx context.Context, from sources, output format) ([]byte, error) {
	objects, err := a.objects(ctx, from)
	if err != nil {
		return nil, err
	}
	configs, pool := objects.Configs, from.pool
	if i := slices.IndexFunc(objects.Pools, func(p *pb.PoolSpec) bool { return p.GetName() == pool }); i >= 0 {
		if configs, err = renderer.Select(objects.Pools[i], configs); err != nil {
			return nil, err
		}
	} else if roles := byRole(configs); pool != "" {
		configs = roles[pool]
	} else if pool = "all"; len(roles) == 1 && role(configs[0]) != "" {
		pool = role(configs[0])
	}
	if len(configs) == 0 && from.pool != "" {
		a.warn("no config in the input is for pool " + pool + ", so the result is empty")
	}
	rendered, found := renderer.Render(configs)
	if err := a.diagnose(found); err != nil {
		return nil, err
	}
	if rendered.Held != "" {
		a.warn("a pool with these configs would be held (ReleaseIncomplete): " + rendered.Held)
	}
	load := func(blob *pb.Blob) ([]byte, error) {
		for _, contents := range []map[string][]byte{objects.Contents, rendered.Contents} {
			if data, ok := contents[blob.GetDigest()]; ok {
				return data, nil
			}
		}
		return nil, fmt.Errorf("the contents with digest %s are not in the input", blob.GetDigest())
	}
	if output != formatIgnition {
		return rendered.MachineConfig(rendered.Name(pool), load)
	}
	if slices.ContainsFunc(rendered.Origins, outsideIgnition) {
		a.warn("an Ignition config has no place for spec.kernelArguments, osImageURL, extensions, kernelType or fips; -o yaml shows them")
	}
	return rendered.Ignition(load)
}

func outsideIgnition(o *pb.Origin) bool {
	return slices.Contains([]string{"kernelArgument", "extension", "osImage", "extensionsImage", "kernelType", "fips"}, o.GetKind())
}

func role(c *renderer.Config) string { return c.Labels()[roleLabel] }

func byRole(configs []*renderer.Config) map[string][]*renderer.Config {
	roles := map[string][]*renderer.Config{}
	for _, c := range configs {
		roles[role(c)] = append(roles[role(c)], c)
	}
	return roles
}
