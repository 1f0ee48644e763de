package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Log prints a unit's lines as journalctl does, each after an indent.
func Log(w io.Writer, log *pb.UnitLog, indent string) {
	var out strings.Builder
	for _, line := range log.GetLines() {
		said := strings.ReplaceAll(text.Block(line.GetText()), "\n", `\n`)
		fmt.Fprintf(&out, "%s%s %s: %s\n", indent, cmp.Or(clock(line.GetTime()), none), cmp.Or(text.Line(line.GetSource()), none), said)
	}
	fmt.Fprint(w, out.String())
}

func failureLog(w io.Writer, log *pb.UnitLog, rollback bool, where string) {
	what := "the update"
	if rollback {
		what = "the rollback"
	}
	fmt.Fprintf(w, "\nLast lines of %s, which failed %s%s:\n", text.Line(log.GetUnit()), what, where)
	if log.GetOmitted() != "" || len(log.GetLines()) == 0 {
		fmt.Fprintf(w, "  (%s)\n", cmp.Or(text.Line(log.GetOmitted()), "it logged nothing"))
	}
	Log(w, log, "  ")
}

// EventLogs prints the logs that some events have.
func EventLogs(w io.Writer, events []*pb.Event) {
	for _, e := range events {
		if e.GetUnitLog() != nil {
			failureLog(w, e.GetUnitLog(), e.GetPhase() != phase.Failed, " on "+text.Line(e.GetNode())+" at "+clock(e.GetTime()))
		}
	}
}

// NodeDiff prints how a machine's files differ from its want.
func NodeDiff(w io.Writer, diff *pb.NodeDiff) {
	for n, p := range diff.GetPaths() {
		if n > 0 && diff.GetPaths()[n-1].GetDiff() != "" {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "%s: %s\n", text.Line(p.GetPath()), text.Line(p.GetSummary()))
		if p.GetDiff() != "" {
			fmt.Fprintln(w, "  --- on the machine\n  +++ wanted")
		}
		for line := range strings.Lines(text.Block(p.GetDiff())) {
			fmt.Fprintln(w, "  "+strings.TrimSuffix(line, "\n"))
		}
		if p.GetOmitted() != "" {
			fmt.Fprintf(w, "  (%s)\n", text.Line(p.GetOmitted()))
		}
	}
	if more := diff.GetOmittedPaths(); more > 0 {
		fmt.Fprintf(w, "and %s\n", text.Count(int(more), "more path"))
	}
}
