package command

import (
	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/renderer"
)

func (a *app) schema() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print a JSON Schema of variant: lockstep, for editors",
		Long: `Print a JSON Schema of variant: lockstep, with which an editor completes keys and marks
mistakes. An editor with the YAML language server finds it by a comment in the config:

  # yaml-language-server: $schema=.lockstep-schema.json`,
		Example: "  lockstep schema > configs/.lockstep-schema.json",
		Args:    arguments,
		RunE:    func(*cobra.Command, []string) error { return a.document(formatJSON, renderer.Schema()) },
	}
}
