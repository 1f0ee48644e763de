package command

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// usageError is a mistake in the command line that only the command itself can see.
type usageError string

func (e usageError) Error() string { return string(e) }

// enforceUsage makes every command with subcommands demand one, and has the others record that they started.
func (a *app) enforceUsage(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.enforceUsage(sub)
	}
	if cmd.HasSubCommands() {
		cmd.Args, cmd.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
		// The flags are those of the subcommand that was meant, and the mistake to report is its name.
		cmd.FParseErrWhitelist.UnknownFlags = true
		cmd.RunE = a.needSubcommand
		return
	}
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.started = true
		return run(cmd, args)
	}
}

func (a *app) needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return unknownCommand(cmd, args[0])
	}
	if !cmd.HasParent() {
		fmt.Fprintln(a.stderr, cmd.UsageString())
		return usageError("lockstep needs a command")
	}
	return usageError(fmt.Sprintf("%s needs one of: %s", cmd.CommandPath(), subcommands(cmd)))
}

func unknownCommand(parent *cobra.Command, name string) error {
	advice := "use one of: " + subcommands(parent)
	if near := parent.SuggestionsFor(name); len(near) > 0 && name != "" {
		advice = "did you mean " + strings.Join(near, " or ") + "?"
	}
	return usageError(fmt.Sprintf("unknown command %q for %s; %s", name, parent.CommandPath(), advice))
}

func subcommands(cmd *cobra.Command) string {
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return strings.Join(names, ", ")
}

// addHelp makes help for a command that does not exist a mistake. Cobra would show its parent's, and succeed.
func (a *app) addHelp(root *cobra.Command) {
	// A command with subcommands runs only to complain, which is no use to advertise.
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "{{if .Runnable}}", "{{if not .HasAvailableSubCommands}}", 1))
	show := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		if rest := cmd.Flags().Args(); cmd.HasSubCommands() && len(rest) > 0 {
			a.helpErr = unknownCommand(cmd, rest[0])
			return
		}
		show(cmd, args)
	})
	root.InitDefaultHelpCmd()
	for _, help := range root.Commands() {
		if help.Name() != "help" {
			continue
		}
		help.Example = "  lockstep help rollout status"
		help.Run, help.RunE = nil, func(_ *cobra.Command, args []string) error {
			cmd, rest, err := root.Find(args)
			if err != nil {
				return usageError(err.Error())
			}
			if cmd.HasSubCommands() && len(rest) > 0 {
				return unknownCommand(cmd, rest[0])
			}
			cmd.InitDefaultHelpFlag()
			return cmd.Help()
		}
	}
}

// arguments checks a command's arguments against the words of its Use: NAME is required, [NAME] is optional, and NAME...
// may be repeated.
func arguments(cmd *cobra.Command, args []string) error {
	var words []string
	for _, word := range strings.Fields(cmd.Use)[1:] {
		if strings.HasPrefix(word, "-") {
			break
		}
		words = append(words, word)
	}
	if len(args) < len(words) && !strings.HasPrefix(words[len(args)], "[") {
		return fmt.Errorf("missing %s; the form is: %s", strings.TrimSuffix(words[len(args)], "..."), cmd.UseLine())
	}
	if len(args) > len(words) && !strings.HasSuffix(cmd.Use, "...") {
		return fmt.Errorf("unexpected argument %q; the form is: %s", args[len(words)], cmd.UseLine())
	}
	for _, arg := range args {
		// To the API an empty name means all, which an unset shell variable must not come to.
		if arg == "" || !utf8.ValidString(arg) {
			return fmt.Errorf("the argument %q is empty or not UTF-8; the form is: %s", arg, cmd.UseLine())
		}
	}
	return nil
}

// optional returns the only argument, or "".
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}
