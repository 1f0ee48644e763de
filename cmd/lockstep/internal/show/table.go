package show

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/lipgloss"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// none stands for an empty cell, so that columns can be counted.
const none = "-"

// Table is a list of objects, one a row.
type Table struct {
	Header []string
	Rows   []Row
}

// Row is one object.
type Row struct {
	// Name is what the object is asked for by.
	Name  string
	Cells []string
}

func (t *Table) add(name string, cells ...string) { t.Rows = append(t.Rows, Row{name, cells}) }

// Write prints the table.
func (t Table) Write(w io.Writer) { new(Columns).Write(w, t) }

// Columns prints tables one below the other as if they were one. The zero value is ready for use.
type Columns struct {
	// Indent starts each line.
	Indent string
	widths []int
}

// Write prints a table's rows, and its header if they are the first. Columns grow and never shrink.
func (c *Columns) Write(w io.Writer, t Table) {
	if len(t.Rows) == 0 {
		return
	}
	var lines [][]string
	if c.widths == nil && t.Header != nil {
		lines = append(lines, t.Header)
	}
	for _, row := range t.Rows {
		cells := make([]string, len(row.Cells))
		for i, cell := range row.Cells {
			if cells[i] = text.Line(cell); i < len(cells)-1 {
				cells[i] = cmp.Or(cells[i], none)
			}
		}
		lines = append(lines, cells)
	}
	for _, cells := range lines {
		for i, cell := range cells {
			if i == len(c.widths) {
				c.widths = append(c.widths, 0)
			}
			c.widths[i] = max(c.widths[i], lipgloss.Width(cell))
		}
	}
	out := bufio.NewWriterSize(w, 32<<10)
	for _, cells := range lines {
		line := c.Indent
		for i, cell := range cells {
			line += cell + strings.Repeat(" ", c.widths[i]-lipgloss.Width(cell)+2)
		}
		fmt.Fprintln(out, strings.TrimRight(line, " "))
	}
	_ = out.Flush() // As with all that this package prints, the writer remembers a failure.
}

// fields prints pairs of a label and a value, and leaves out those with no value.
func fields(w io.Writer, pairs ...[2]string) {
	var t Table
	for _, pair := range pairs {
		if pair[1] != "" {
			t.add("", pair[0]+":", pair[1])
		}
	}
	t.Write(w)
}

// section prints a titled table, unless it is empty.
func section(w io.Writer, title string, t Table) {
	if len(t.Rows) > 0 {
		fmt.Fprintf(w, "\n%s:\n", title)
		(&Columns{Indent: "  "}).Write(w, t)
	}
}

func list(items []string) Table {
	var t Table
	for _, item := range items {
		t.add(item, item)
	}
	return t
}

// Labels spells labels as K=V,K=V, sorted.
func Labels(labels map[string]string) string { return strings.Join(labelPairs(labels), ",") }

func labelPairs(labels map[string]string) []string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return pairs
}

// Short cuts the hash in a rendered config's name down to what tells it from its neighbours.
func Short(rendered string) string {
	const hash, kept = 32, 8
	if i := strings.LastIndexByte(rendered, '-') + 1; len(rendered)-i == hash {
		return rendered[:i+kept] + "…"
	}
	return rendered
}

func clock(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.RFC3339)
}

func age(t *timestamppb.Timestamp, now time.Time) string {
	if t == nil {
		return ""
	}
	return text.Age(now.Sub(t.AsTime()))
}

func moment(t *timestamppb.Timestamp, now time.Time) string {
	if t == nil {
		return ""
	}
	return fmt.Sprintf("%s (%s ago)", clock(t), age(t, now))
}

func number(n int32) string { return fmt.Sprint(n) }

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
