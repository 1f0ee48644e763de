package nodecommand

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/internal/findings"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func check() *cobra.Command {
	var cfg node.Config
	var output string
	cmd := &cobra.Command{
		Use: "check", Short: "Tell what can be managed on this machine, and change nothing", Args: cobra.NoArgs,
		Long: "Tell what can be managed on this machine and, where something cannot, why and what to do. It changes nothing, and\n" +
			"needs no server. It exits 1 only if the machine cannot be managed at all.",
		Example: "  sudo ./lockstep-node check\n  sudo lockstep-node check -o json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "" && output != "json" {
				return fmt.Errorf("--output is json, not %q", output)
			}
			found, err := node.Check(cmd.Context(), cfg)
			switch {
			case err != nil:
			case output == "json":
				err = printFindingsJSON(cmd.OutOrStdout(), found)
			default:
				err = printFindings(cmd.OutOrStdout(), found)
			}
			if err == nil && node.Manageable(found) != nil {
				err = errors.New("this machine cannot be managed until what is fatal is mended")
			}
			if err != nil {
				return failure{err}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&cfg.Sandbox, "sandbox", false, "tell of a sandbox, and not of this machine")
	cmd.Flags().StringVarP(&output, "output", "o", "", "print `json`")
	return cmd
}

// printLimits prints what a machine that can be managed lacks, if anything.
func printLimits(w io.Writer, found []*pb.Finding) error {
	limits := slices.DeleteFunc(slices.Clone(found), func(f *pb.Finding) bool { return f.GetState() != findings.Limited })
	if len(limits) == 0 {
		return nil
	}
	fmt.Fprintln(w, "Not all of this machine can be managed:")
	return printFindings(w, limits)
}

func printFindings(w io.Writer, found []*pb.Finding) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(findings.Header, "\t"))
	for _, f := range found {
		fmt.Fprintln(table, strings.Join(findings.Row(f), "\t"))
	}
	return table.Flush()
}

// printFindingsJSON spells the findings as `lockstep get nodes NAME -o json` does.
func printFindingsJSON(w io.Writer, found []*pb.Finding) error {
	type finding struct {
		Part   string `json:"part"`
		State  string `json:"state"`
		Detail string `json:"detail"`
	}
	out := struct {
		Manageable bool      `json:"manageable"`
		Findings   []finding `json:"findings"`
	}{Manageable: node.Manageable(found) == nil}
	for _, f := range found {
		out.Findings = append(out.Findings, finding{f.GetPart().String(), f.GetState().String(), f.GetDetail()})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(out)
}
