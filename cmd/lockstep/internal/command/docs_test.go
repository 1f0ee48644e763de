package command

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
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

func TestReferenceHasEveryCommandAndFlag(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/reference/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	// A command has a heading, or a row of a table.
	sections := regexp.MustCompile(`(?m)^#+ `).Split(string(page), -1)
	for _, row := range regexp.MustCompile("(?m)^\\| (`lockstep [^`]+`) \\|(.*)").FindAllStringSubmatch(string(page), -1) {
		sections = append(sections, row[1]+"\n"+row[2])
	}
	eachCommand(func(cmd *cobra.Command) {
		heading := regexp.QuoteMeta("`"+cmd.CommandPath()) + "( [^a-z].*)?`\n"
		switch {
		case !cmd.HasParent():
			heading = "All commands"
		case cmd.Name() == "help", cmd.HasSubCommands() && !cmd.HasAvailableLocalFlags():
			return
		case cmd.Parent().Name() == "completion":
			heading = "`lockstep completion .*" + cmd.Name()
		}
		own := findSection(sections, heading)
		if own == "" {
			t.Errorf("docs/reference/commands.md has no section for %s", cmd.CommandPath())
			return
		}
		if cmd.HasParent() {
			own += findSection(sections, regexp.QuoteMeta("`"+cmd.Parent().CommandPath()+"`"))
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !regexp.MustCompile("`--" + flag.Name + "[ `]").MatchString(own) {
				t.Errorf("docs/reference/commands.md does not give --%s under %s", flag.Name, cmd.CommandPath())
			}
		})
	})
}

func findSection(sections []string, heading string) string {
	pattern := regexp.MustCompile("^" + heading)
	for _, section := range sections {
		if pattern.MatchString(section) {
			return section
		}
	}
	return ""
}
