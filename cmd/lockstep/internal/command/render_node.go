package command

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// standIn holds the flags by which render is told of a node.
type standIn struct {
	name          string
	labels, facts []string
}

func (s *standIn) flags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.name, "node", "", "expand templates for a node of this `NAME`")
	cmd.Flags().StringArrayVar(&s.labels, "label", nil, "give --node the label `KEY=VALUE` (repeatable)")
	cmd.Flags().StringArrayVar(&s.facts, "fact", nil, "give --node the fact `KEY=VALUE` (repeatable)")
	for _, name := range []string{"node", "label", "fact"} {
		must(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
	}
}

// read returns nil if no node is given.
func (s *standIn) read(cmd *cobra.Command) (*renderer.Node, error) {
	switch {
	case s.name == "" && (cmd.Flags().Changed("node") || len(s.labels)+len(s.facts) > 0):
		return nil, usageError("give the node's name with --node NAME")
	case s.name == "":
		return nil, nil
	}
	n := &renderer.Node{Name: s.name, Labels: map[string]string{}, Facts: map[string]string{}}
	for _, given := range []struct {
		flag  string
		pairs []string
		into  map[string]string
	}{{"--label", s.labels, n.Labels}, {"--fact", s.facts, n.Facts}} {
		for _, pair := range given.pairs {
			key, value, ok := strings.Cut(pair, "=")
			if !ok || key == "" {
				return nil, usageError(given.flag + " takes KEY=VALUE")
			}
			given.into[key] = value
		}
	}
	return n, nil
}

// expanded returns a rendered config as a node has it, and says what in the result is not what the machine gets.
func expanded(r *renderer.Rendered, node *renderer.Node, output format, load renderer.Loader) (*renderer.Rendered, renderer.Diagnostics) {
	var paths []string
	for _, part := range expand.Parts(r.Spec) {
		paths = append(paths, part.Path)
	}
	some := text.Some(slices.Compact(paths), 5, ", ")
	switch {
	case node != nil:
		own, found := r.ForNode(*node, load)
		if own != nil && output == formatIgnition && len(paths) > 0 {
			found = append(found, &pb.Diagnostic{
				Severity: pb.Severity_SEVERITY_NOTICE, Message: "this is for node " + node.Name + " alone, and any secret in it is a placeholder",
			})
		}
		return own, found
	case len(paths) == 0:
		return r, nil
	case output == formatIgnition:
		return r, renderer.Diagnostics{warning("Ignition cannot expand a template or fetch a secret, so these are left out, " +
			"with their units: " + some + "; --node NAME expands them")}
	}
	return r, append(r.TryTemplates(load), &pb.Diagnostic{
		Severity: pb.Severity_SEVERITY_NOTICE,
		Message:  "templates are shown unexpanded, and secrets without their values: " + some + "; --node NAME expands them",
	})
}

// renderedFile returns the contents that a rendered config gives a file, a unit or a drop-in.
func (a *app) renderedFile(r *renderer.Rendered, file string, load renderer.Loader) (contents []byte, err error) {
	p := desired.Of(r.Spec).Paths[path.Clean(file)]
	if len(p.Parts()) == 0 {
		return nil, fmt.Errorf("the configs give %s no contents; without --file, this prints all that they have", file)
	}
	if p.Contents == nil {
		a.warn("this is only what is appended to each machine's own " + file)
	}
	for _, part := range p.Parts() {
		var data []byte
		switch {
		case part.GetRemote() != nil:
			err = fmt.Errorf("nodes download %s from %s", file, text.RemoteURL(part.GetRemote().GetUrl()))
		case part.GetSecret() != "":
			data, _ = expand.Placeholder(part.GetSecret())
		default:
			data, err = load(part)
		}
		if err != nil {
			return nil, err
		}
		contents = append(contents, data...)
	}
	return contents, nil
}
