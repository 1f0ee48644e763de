package command

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func eachCommand(visit func(*cobra.Command)) {
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		visit(cmd)
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	walk((&app{stdout: &checkedWriter{w: io.Discard}, stderr: io.Discard}).root())
}

func TestEveryCommandHasExamples(t *testing.T) {
	eachCommand(func(cmd *cobra.Command) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a summary, or an example of itself", cmd.CommandPath())
		}
	})
}
