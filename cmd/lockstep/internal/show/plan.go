package show

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var (
	plain  = ansi.Style{}
	bold   = ansi.Style{}.Bold()
	faint  = ansi.Style{}.Faint()
	red    = ansi.Style{}.ForegroundColor(ansi.Red)
	green  = ansi.Style{}.ForegroundColor(ansi.Green)
	yellow = ansi.Style{}.ForegroundColor(ansi.Yellow)
	cyan   = ansi.Style{}.ForegroundColor(ansi.Cyan)

	signStyles = map[string]ansi.Style{"+": green, "-": red, "~": yellow, "@": cyan, `\`: faint}
)

func costStyle(cost pb.Cost) ansi.Style {
	switch {
	case cost >= pb.Cost_COST_DRAIN:
		return red
	case cost >= pb.Cost_COST_RELOAD:
		return yellow
	}
	return green
}

// planText prints a plan for a terminal or a log.
type planText struct {
	io.Writer
	color bool
}

// Plan prints what an apply would do. The sum comes last, where a terminal leaves it in sight.
func Plan(w io.Writer, p *pb.PlanResponse, color bool) {
	t := planText{w, color}
	if objects, same := changedObjects(p); p.GetChanged() {
		t.line(0, t.paint(bold, fmt.Sprintf("Changes to revision %d", p.GetRevision())))
		for _, o := range objects {
			sign := signs[o.GetResult()]
			t.line(2, t.paint(signStyles[sign], sign), t.paint(plain, o.GetKind()+" "+o.GetName()), t.paint(faint, o.GetResult()))
		}
		if same > 0 {
			t.line(4, t.paint(faint, fmt.Sprintf("and %d unchanged", same)))
		}
	}
	if len(p.GetRules()) > 0 {
		t.heading("Disruption rules")
		t.signed(2, detailLines(p.GetRules()))
	}
	pools := eventful(p)
	for _, pool := range pools {
		t.pool(pool)
	}
	if len(p.GetMoves()) > 0 {
		t.heading("Changing pool")
	}
	for _, move := range p.GetMoves() {
		if t.line(2, t.paint(plain, quoter(bare).move(move))); move.GetMessage() != "" {
			t.line(4, t.paint(yellow, "each is "+move.GetMessage()))
		}
	}
	t.removals(removals(p))
	if p.GetChanged() || len(pools) > 0 {
		t.line(0)
	}
	if p.GetChanged() {
		t.tallies(pools)
	}
	t.line(0, t.paint(bold, headline(p)))
}

// paint makes one line of text safe, and colours it.
func (t planText) paint(style ansi.Style, s string) string { return t.styled(style, text.Line(s)) }

func (t planText) styled(style ansi.Style, safe string) string {
	if !t.color || len(style) == 0 || safe == "" {
		return safe
	}
	return style.Styled(safe)
}

func (t planText) line(indent int, painted ...string) {
	fmt.Fprintln(t, strings.Repeat(" ", indent)+strings.Join(slices.DeleteFunc(painted, func(s string) bool { return s == "" }), " "))
}

func (t planText) heading(title string) {
	t.line(0)
	t.line(0, t.paint(bold, title))
}

// signed prints lines that are safe already, in the colour of their first character.
func (t planText) signed(indent int, lines []string) {
	for _, line := range lines {
		t.line(indent, t.styled(signStyles[line[:min(1, len(line))]], line))
	}
}

func (t planText) pool(p *pb.PoolPlan) {
	t.line(0)
	t.line(0, t.paint(bold, "Pool "+p.GetName()+":"), t.paint(plain, quoter(bare).target(p)))
	if p.GetHeld() != "" {
		t.line(2, t.paint(yellow, "Held (ReleaseIncomplete), so its nodes get none of its new configs yet: "+p.GetHeld()))
	}
	t.signed(2, detailLines(p.GetSettings()))
	t.differences(2, p.GetDifferences())
	for _, f := range p.GetForecasts() {
		t.forecast(p, f)
	}
	if p.GetTally() != nil && p.GetTally().GetNodes() == 0 && len(p.GetDifferences()) > 0 {
		t.line(0)
		t.line(2, t.paint(faint, "The pool has no nodes."))
	}
	for i, note := range p.GetNotes() {
		if i == 0 {
			t.line(0)
		}
		t.line(2, t.paint(yellow, "Note:"), t.paint(plain, note))
	}
}

func (t planText) differences(indent int, all []*pb.Difference) {
	fresh, repeats := firstTold(all)
	for _, r := range repeats {
		t.line(0)
		t.line(indent, t.paint(plain, quoter(bare).repeat(r)))
	}
	for _, d := range fresh {
		t.difference(indent, d)
	}
}

func (t planText) difference(indent int, d *pb.Difference) {
	sign, origin := signs[d.GetResult()], quoter(bare).origin(d)
	if origin != "" {
		origin = "(" + origin + ")"
	}
	t.line(0)
	t.line(indent, t.paint(signStyles[sign], sign), t.paint(bold, title(d)+" "+d.GetName()), t.paint(faint, origin))
	t.line(indent+2, t.paint(costStyle(d.GetCost()), price(d)), t.paint(faint, "("+d.GetRule()+")"))
	t.signed(indent+4, detailLines(d.GetDetails()))
	t.signed(indent+4, diffLines(d))
	if d.GetOmitted() != "" {
		t.line(indent+4, t.paint(faint, d.GetOmitted()))
	}
}

func (t planText) forecast(p *pb.PoolPlan, f *pb.Forecast) {
	t.line(0)
	t.line(2, t.paint(slices.Concat(bold, costStyle(f.GetCost())), outcome(f)+":"), t.paint(plain, text.Some(f.GetNodes(), fewNodes, ", ")))
	if start := quoter(bare).starting(p, f); start != "" {
		t.line(4, t.paint(plain, start))
	}
	for _, cause := range f.GetCauses() {
		t.line(4, t.paint(plain, "for "+text.Some(cause.GetChanges(), few, ", ")), t.paint(faint, "("+cause.GetRule()+")"))
	}
	if len(f.GetActions()) > 0 {
		t.line(4, t.paint(plain, "runs: "+disruption.Spell(f.GetActions())))
	}
	for _, doubt := range f.GetDoubts() {
		t.line(4, t.paint(faint, "it may be less: "+doubt))
	}
	if len(f.GetDifferences()) > 0 {
		t.line(4, t.paint(plain, "what differs for these alone:"))
	}
	t.differences(6, f.GetDifferences())
}

func (t planText) removals(all []removal) {
	if len(all) > 0 {
		t.heading("Removed, or given back as the machine had it")
	}
	for _, r := range all {
		where := "(pool "
		if len(r.pools) > 1 {
			where = "(pools "
		}
		t.line(2, t.paint(red, "-"), t.paint(plain, r.kind+" "+r.name), t.paint(faint, where+text.Some(r.pools, fewNodes, ", ")+")"))
	}
}

func (t planText) tallies(pools []*pb.PoolPlan) {
	table := Table{Header: []string{"POOL", "NODES", "REBOOT", "DRAIN", "RESTART", "RELOAD", "WRITE", "UNCHANGED", ""}}
	for _, p := range pools {
		if p.GetResult() == "deleted" {
			continue
		}
		cells := []string{p.GetName(), number(p.GetTally().GetNodes())}
		for _, n := range counts(p.GetTally()) {
			cells = append(cells, number(n))
		}
		if p.GetTally().GetUpperBound() {
			cells = append(cells, "(at most)")
		}
		table.add(p.GetName(), cells...)
	}
	if table.Write(t); len(table.Rows) > 0 {
		t.line(0)
	}
}
