package show

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// maxMarkdown is within the 65,536 characters that GitHub takes in a comment, with room for a pipeline's own words.
const maxMarkdown = 60_000

// planMarkdown writes a plan with at most so many lines of each diff, and so many items of each list.
type planMarkdown struct {
	strings.Builder
	lines, items int
	cut          bool
}

// PlanMarkdown prints a plan for a pull request. The sum comes first. One that would not fit in a comment is shortened.
func PlanMarkdown(w io.Writer, p *pb.PlanResponse) {
	var m *planMarkdown
	for _, limits := range [][2]int{{math.MaxInt, math.MaxInt}, {100, 500}, {20, 100}, {0, 100}, {0, 30}, {0, 10}, {0, 3}, {0, 1}} {
		m = &planMarkdown{lines: limits[0], items: limits[1]}
		if m.plan(p); m.Len() <= maxMarkdown {
			break
		}
	}
	fmt.Fprintln(w, strings.TrimRight(m.String(), "\n"))
}

func (m *planMarkdown) block(s string) { m.WriteString(s + "\n\n") }

// first returns the items that there is room for, and a line that counts the rest.
func first[T any](m *planMarkdown, items []T) (shown []T, rest string) {
	if len(items) <= m.items {
		return items, ""
	}
	m.cut = true
	return items[:m.items], fmt.Sprintf("… and %d more", len(items)-m.items)
}

func bullets[T any](m *planMarkdown, items []T, spell func(T) string) {
	shown, rest := first(m, items)
	for _, item := range shown {
		m.WriteString("- " + spell(item) + "\n")
	}
	if rest != "" {
		m.WriteString("- " + rest + "\n")
	}
	if len(items) > 0 {
		m.WriteString("\n")
	}
}

func (m *planMarkdown) row(cells ...string) {
	m.WriteString("| " + strings.Join(cells, " | ") + " |\n")
}

func (m *planMarkdown) plan(p *pb.PlanResponse) {
	m.block("## Lockstep plan")
	m.block("**" + headline(p) + "**")
	pools := eventful(p)
	if p.GetChanged() {
		m.tallies(pools)
		objects, _ := changedObjects(p)
		m.block(fmt.Sprintf("Changes to revision %d:", p.GetRevision()))
		bullets(m, objects, func(o *pb.ObjectChange) string {
			return prose(o.GetKind()) + " " + code(o.GetName()) + " " + prose(o.GetResult())
		})
	}
	var warnings []*pb.Diagnostic
	for _, d := range p.GetWarnings() {
		if d.GetSeverity() == pb.Severity_SEVERITY_WARNING {
			warnings = append(warnings, d)
		}
	}
	section := func(title string, size int) {
		if size > 0 {
			m.block("### " + title)
		}
	}
	section("Warnings", len(warnings))
	bullets(m, warnings, func(d *pb.Diagnostic) string {
		place := d.GetFile()
		if d.GetLine() > 0 {
			place += fmt.Sprint(":", d.GetLine())
		}
		return strings.TrimSpace("Warning "+code(place+" "+d.GetField())) + ": " + prose(d.GetMessage())
	})
	section("Changing pool", len(p.GetMoves()))
	bullets(m, p.GetMoves(), func(move *pb.PoolMove) string {
		if move.GetMessage() != "" {
			return quoter(code).move(move) + "; each is " + prose(strings.ReplaceAll(move.GetMessage(), "`", ""))
		}
		return quoter(code).move(move)
	})
	gone := removals(p)
	section("Removed, or given back as the machine had it", len(gone))
	bullets(m, gone, func(r removal) string {
		return "In " + quoter(code).list(r.pools, fewNodes) + ": " + prose(r.kind) + " " + code(r.name)
	})
	section("Disruption rules", len(p.GetRules()))
	m.fence(detailLines(p.GetRules()), nil)
	shown, rest := first(m, pools)
	for _, pool := range shown {
		m.pool(pool)
	}
	if rest != "" {
		m.block(rest)
	}
	if m.cut {
		m.block("_This is shortened to fit in a comment. `lockstep plan` without `-o markdown` prints it all._")
	}
}

func (m *planMarkdown) tallies(pools []*pb.PoolPlan) {
	if len(pools) == 0 {
		return
	}
	m.row("Pool", "Nodes", "Reboot", "Drain", "Restart", "Reload", "Write", "Unchanged")
	m.WriteString("|---|--:|--:|--:|--:|--:|--:|--:|\n")
	shown, _ := first(m, pools)
	for _, p := range shown {
		cells := []string{code(p.GetName()), number(p.GetTally().GetNodes())}
		if p.GetTally().GetUpperBound() {
			cells[0] += " (at most)"
		}
		for i, n := range counts(p.GetTally()) {
			if cells = append(cells, number(n)); n > 0 && costs[i] >= pb.Cost_COST_DRAIN {
				cells[len(cells)-1] = "**" + number(n) + "**"
			}
		}
		m.row(cells...)
	}
	m.WriteString("\n")
}

func (m *planMarkdown) pool(p *pb.PoolPlan) {
	m.block("### Pool " + code(p.GetName()))
	m.block("Target: " + quoter(code).target(p))
	if p.GetHeld() != "" {
		m.block("> **Held** (ReleaseIncomplete), so its nodes get none of its new configs yet: " + prose(p.GetHeld()))
	}
	m.fence(detailLines(p.GetSettings()), nil)
	bullets(m, p.GetForecasts(), func(f *pb.Forecast) string { return m.forecast(p, f) })
	for _, note := range p.GetNotes() {
		m.block("> Note: " + prose(note))
	}
	m.differences(p.GetDifferences())
	forecasts, _ := first(m, p.GetForecasts())
	for _, f := range forecasts {
		if len(f.GetDifferences()) > 0 {
			m.block("#### Only for " + quoter(code).list(f.GetNodes(), fewNodes))
			m.differences(f.GetDifferences())
		}
	}
}

func (m *planMarkdown) forecast(p *pb.PoolPlan, f *pb.Forecast) string {
	lines := []string{"**" + outcome(f) + ":** " + quoter(code).list(f.GetNodes(), fewNodes)}
	if start := quoter(code).starting(p, f); start != "" {
		lines = append(lines, start)
	}
	causes, _ := first(m, f.GetCauses())
	for _, cause := range causes {
		lines = append(lines, "for "+quoter(code).list(cause.GetChanges(), few)+" ("+prose(cause.GetRule())+")")
	}
	if len(f.GetActions()) > 0 {
		lines = append(lines, "runs: "+prose(disruption.Spell(f.GetActions())))
	}
	for _, doubt := range f.GetDoubts() {
		lines = append(lines, "it may be less: "+prose(doubt))
	}
	return strings.Join(lines, "\n  - ")
}

// differences gives a table of them all, and then each one's diff, folded if there are many.
func (m *planMarkdown) differences(all []*pb.Difference) {
	all, repeats := firstTold(all)
	if bullets(m, repeats, quoter(code).repeat); len(all) == 0 {
		return
	}
	shown, rest := first(m, all)
	m.row("Change", "Source", "Cost", "Rule")
	m.WriteString("|---|---|---|---|\n")
	for _, d := range shown {
		m.row(prose(d.GetResult()+" "+title(d))+" "+code(d.GetName()), cmp.Or(quoter(code).origin(d), quoter(code).list(detailConfigs(d), few)), price(d), prose(d.GetRule()))
	}
	if rest != "" {
		m.row(rest, "", "", "")
	}
	m.WriteString("\n")
	// A reason that holds for every file, as when no contents were asked for, is given once.
	var reasons []string
	for _, d := range shown {
		if d.GetDiff()+d.GetOmitted() != "" {
			reasons = append(reasons, d.GetOmitted())
		}
	}
	var common string
	if reasons = slices.Compact(reasons); len(reasons) == 1 && !slices.ContainsFunc(shown, func(d *pb.Difference) bool { return d.GetDiff() != "" }) {
		common = reasons[0]
		m.block("Note: " + prose(common))
	}
	for _, d := range shown {
		details, diff := detailLines(d.GetDetails()), diffLines(d)
		if m.lines == 0 {
			m.cut = true
			return
		} else if len(details)+len(diff) == 0 && (d.GetOmitted() == "" || common != "") {
			continue
		}
		open, name := "", ""
		if len(shown) <= 5 && len(diff) <= 50 {
			open = " open"
		}
		if d.GetName() != "" {
			name = " <code>" + entities(text.Clip(text.Line(d.GetName()), 500)) + "</code>"
		}
		m.block("<details" + open + "><summary>" + entities(text.Line(title(d))) + name + "</summary>")
		if m.fence(details, diff); d.GetOmitted() != "" && common == "" {
			m.block("Note: " + prose(d.GetOmitted()))
		}
		m.block("</details>")
	}
}

func (m *planMarkdown) fence(details, diff []string) {
	lines, rest := first(m, details)
	if lines = lines[:len(lines):len(lines)]; rest != "" {
		lines = append(lines, rest)
	}
	if lines = append(lines, diff[:min(len(diff), m.lines)]...); len(diff) > m.lines {
		m.cut, lines = true, append(lines, "… and "+text.Count(len(diff)-m.lines, "more line"))
	}
	if len(lines) > 0 {
		m.block(fenced(lines))
	}
}

// detailConfigs lists the configs behind a difference that has no one source, such as that of the kernel's arguments.
func detailConfigs(d *pb.Difference) []string {
	var configs []string
	for _, told := range d.GetDetails() {
		if told.GetConfig() != "" {
			configs = append(configs, told.GetConfig())
		}
	}
	slices.Sort(configs)
	return slices.Compact(configs)
}
