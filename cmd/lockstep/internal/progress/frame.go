package progress

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/lipgloss"
	"github.com/charmbracelet/x/ansi"
	"github.com/muesli/termenv"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// frame is all that the live view knows. Laying it out does no I/O.
type frame struct {
	// pools has nil for a pool that is not yet heard of.
	pools []*pb.Pool
	nodes map[string]*pb.Node
	lost  bool
	// final leaves out the pools' messages, which the caller prints whole.
	final   bool
	palette palette
}

type palette struct{ name, good, busy, bad, quiet lipgloss.Style }

func newPalette(color bool) palette {
	r := lipgloss.NewRenderer(io.Discard)
	if r.SetColorProfile(termenv.Ascii); color {
		r.SetColorProfile(termenv.ANSI)
	}
	// The basic colours follow the terminal's theme, so they read on light and dark alike.
	colored := func(c lipgloss.Color) lipgloss.Style { return r.NewStyle().Foreground(c) }
	return palette{name: r.NewStyle().Bold(true), good: colored("2"), busy: colored("3"), bad: colored("1"), quiet: r.NewStyle().Faint(true)}
}

// lines lays the frame out. It leaves the last row and column free: the cursor cannot return to what has scrolled away,
// and terminals differ in when a full row wraps.
func (f *frame) lines(width, height int, now time.Time) []string {
	width, height = max(width-1, 1), max(height-1, 1)
	var lines []string
	if f.lost {
		lines = append(lines, f.palette.bad.Render("lost the server; trying again"))
	}
	pools := slices.DeleteFunc(slices.Clone(f.pools), func(p *pb.Pool) bool { return p == nil })
	nameWidth := 0
	for _, p := range pools {
		nameWidth = max(nameWidth, lipgloss.Width(text.Line(p.GetName())))
	}
	for i, p := range pools {
		name := f.palette.name.Render(pad(text.Line(p.GetName()), nameWidth))
		lines = append(lines, name+"  "+f.bar(p, min(30, width/4))+"  "+show.Counts(p)+show.Stage(p))
		room := (height - len(lines) - (len(pools) - i - 1)) / (len(pools) - i)
		lines = append(lines, f.details(p, width, room, now)...)
	}
	lines = f.fit(lines, height)
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, width, "…")
	}
	return lines
}

func (f *frame) bar(p *pb.Pool, width int) string {
	total := int(p.GetNodeCount())
	if total == 0 {
		return f.palette.quiet.Render(strings.Repeat("░", width))
	}
	var bar string
	left := width
	// Rounding up keeps one node among thousands in sight.
	cells := func(n int32) int { return (int(n)*width + total - 1) / total }
	add := func(style lipgloss.Style, cell string, n int) {
		if n = min(n, left); n > 0 {
			bar, left = bar+style.Render(strings.Repeat(cell, n)), left-n
		}
	}
	add(f.palette.good, "█", int(p.GetUpdatedCount())*width/total)
	add(f.palette.bad, "▚", cells(p.GetFailedCount()))
	// A node that is rolling back counts as both failed and updating.
	add(f.palette.busy, "▒", cells(max(0, p.GetUpdatingCount()-p.GetFailedCount())))
	add(f.palette.quiet, "░", left)
	return bar
}

// details are the pool's nodes in flight, in trouble or held, then what it waits for, in at most room lines.
func (f *frame) details(p *pb.Pool, width, room int, now time.Time) []string {
	if client.Updated(p) || room <= 0 {
		return nil
	}
	var nodes []*pb.Node
	nameWidth := 0
	for _, n := range f.nodes {
		if n.GetPool() == p.GetName() && (n.GetSlotPool() != "" || troubled(n) || n.GetHeldBy() != "") {
			nodes = append(nodes, n)
			nameWidth = max(nameWidth, lipgloss.Width(text.Line(n.GetName())))
		}
	}
	rank := func(n *pb.Node) int {
		switch {
		case n.GetFailed():
			return 0
		case n.GetSlotPool() != "":
			return 1
		case troubled(n):
			return 2
		}
		return 3
	}
	slices.SortFunc(nodes, func(a, b *pb.Node) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.GetName(), b.GetName())) })

	var message []string
	// While nodes are simply at work, the message would only repeat their rows.
	if !f.final && (p.GetUpdatingCount() == 0 || len(nodes) == 0 || show.State(p) != "Updating") {
		for line := range strings.SplitSeq(ansi.Wrap(text.Line(p.GetMessage()), max(width-2, 1), ""), "\n") {
			message = append(message, "  "+f.palette.quiet.Render(line))
		}
		message = message[:min(len(message), (room+1)/2)]
	}
	rows := make([]string, len(nodes))
	for i, n := range nodes[:min(len(nodes), room)] {
		rows[i] = f.node(n, nameWidth, now)
	}
	return append(f.fit(rows, room-len(message)), message...)
}

func troubled(n *pb.Node) bool {
	return n.GetFailed() || n.GetTwoMachines() || n.GetUnhealthy() != "" || show.Stuck(n) ||
		n.GetProblem() == pb.Problem_PROBLEM_BLOCKED
}

func (f *frame) node(n *pb.Node, nameWidth int, now time.Time) string {
	style, step, since := f.palette.busy, phase.Name(n.GetPhase()), text.Age(now.Sub(n.GetPhaseTime().AsTime()))
	if troubled(n) {
		style = f.palette.bad
	} else if n.GetSlotPool() == "" {
		style = f.palette.quiet
	}
	if n.GetProblem() == pb.Problem_PROBLEM_BLOCKED || step == "" || n.GetSlotPool() == "" && !n.GetFailed() {
		step, since = show.NodeState(n), ""
	}
	return fmt.Sprintf("  %s  %s %5s  %s", pad(text.Line(n.GetName()), nameWidth), style.Render(pad(step, len("RolledBack"))), since,
		text.Line(n.GetMessage()))
}

// fit cuts lines down to room, and says how many it left out.
func (f *frame) fit(lines []string, room int) []string {
	switch {
	case len(lines) <= room:
		return lines
	case room <= 1:
		return lines[:max(room, 0)]
	}
	return append(lines[:room-1], f.palette.quiet.Render(fmt.Sprintf("  and %d more", len(lines)-room+1)))
}

func pad(s string, width int) string { return s + strings.Repeat(" ", max(0, width-lipgloss.Width(s))) }
