package nodecommand

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

func status() *cobra.Command {
	var root, output string
	cmd := &cobra.Command{
		Use: "status", Short: "Tell where this node stands, with no server", Args: cobra.NoArgs,
		Example: "  lockstep-node status --root ./web-1\n  lockstep-node status --root ./web-1 -o json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "" && output != "json" {
				return fmt.Errorf("--output is json, not %q", output)
			}
			s, err := node.ReadStatus(root)
			switch {
			case err != nil:
			case output == "json":
				err = printJSON(cmd.OutOrStdout(), s)
			default:
				printText(cmd.OutOrStdout(), s)
			}
			if err != nil {
				return failure{err}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&root, "root", "", "the `DIR` that stands for the machine's /")
	cmd.Flags().StringVarP(&output, "output", "o", "", "print `json`")
	return cmd
}

func printText(w io.Writer, s node.Status) {
	attempt := "Last attempt"
	if s.Open {
		attempt = "Open attempt"
	}
	daemon := "not running"
	if s.Running {
		daemon = "running, " + cmp.Or(s.Connection, "connected")
	}
	var waiting []string
	for _, p := range s.Unacknowledged {
		waiting = append(waiting, phase.Name(p))
	}
	for _, row := range [][2]string{
		{"Node", s.Name}, {"Daemon", daemon}, {"Servers", strings.Join(s.Servers, ", ")}, {"Current", s.Current},
		{attempt, strings.TrimSpace(phase.Name(s.Phase) + " " + s.Target)}, {"Message", s.Message},
		{"No receipt for", strings.Join(waiting, ", ")}, {"Drifted", strings.Join(s.Drifted, ", ")},
	} {
		if row[1] != "" {
			fmt.Fprintf(w, "%-16s%s\n", row[0]+":", text.Line(row[1]))
		}
	}
}

func printJSON(w io.Writer, s node.Status) error {
	out := struct {
		Name           string   `json:"name"`
		Servers        []string `json:"servers"`
		Running        bool     `json:"running"`
		Connected      bool     `json:"connected"`
		Connection     string   `json:"connection"`
		Current        string   `json:"current"`
		Target         string   `json:"target"`
		Phase          string   `json:"phase"`
		Open           bool     `json:"open"`
		Message        string   `json:"message"`
		Unacknowledged []string `json:"unacknowledged"`
		Drifted        []string `json:"drifted"`
	}{s.Name, s.Servers, s.Running, s.Running && s.Connection == "", s.Connection, s.Current, s.Target, s.Phase.String(), s.Open, s.Message, []string{}, append([]string{}, s.Drifted...)}
	for _, p := range s.Unacknowledged {
		out.Unacknowledged = append(out.Unacknowledged, p.String())
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(out)
}
