package command

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/watch"
)

// query is what a get command was asked.
type query struct {
	name, pool string
	output     format
	watch      bool
}

// listing is what one kind of object brings to get. L is its list response, and W that of its watch.
type listing[L, W proto.Message] struct {
	// long, if not nil, prints a list that may have many pages. It serves unless there is a name and describe is set.
	long  func(context.Context, *fleet) error
	list  func(context.Context, *fleet) (L, error)
	table func(L) show.Table
	// describe prints the one object that was named. Nil means the table.
	describe func(L)
	// after, if not nil, prints what follows the table.
	after func(L)
	// empty says that there is nothing, and what to do next.
	empty func() string

	watch func(context.Context, *fleet) iter.Seq2[W, error]
	// news, if not nil, edits a response so that a reopened watch carries on where the last one ended. It returns false
	// to drop the response.
	news    func(watch.Update[W]) bool
	changes func(W) show.Table
}

func (l listing[L, W]) run(a *app, q *query) runFunc {
	return a.connected(func(ctx context.Context, f *fleet, args []string) error {
		if len(args) > 0 {
			q.name = args[0]
		}
		if q.watch {
			return l.follow(ctx, a, f, q.output)
		}
		if l.long != nil && (q.name == "" || l.describe == nil) {
			return l.long(ctx, f)
		}
		var resp L
		err := f.within(ctx, callTimeout, func(ctx context.Context) (err error) {
			resp, err = l.list(ctx, f)
			return err
		})
		switch {
		case err != nil:
			return err
		case q.output.structured():
			return a.encode(q.output, resp)
		case q.name != "" && q.output == "" && l.describe != nil:
			l.describe(resp)
		case q.output == formatName:
			a.table(namesOnly(l.table(resp)), l.empty())
		default:
			a.table(l.table(resp), l.empty())
			if l.after != nil {
				l.after(resp)
			}
		}
		return nil
	})
}

// follow prints each response until ctx ends. Once it has reached a server, it outlasts that server's loss.
func (l listing[L, W]) follow(ctx context.Context, a *app, f *fleet, output format) error {
	var columns show.Columns
	shown := map[string][]string{}
	reached := false
	lost := func(err error) bool {
		if reached {
			a.warn(err.Error() + "; trying again")
		}
		return reached
	}
	for update, err := range watch.Lasting(ctx, l.watch(ctx, f), lost) {
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		opening := !reached
		if reached = true; l.news != nil && !l.news(update) && !opening {
			continue
		}
		if output.structured() {
			if output == formatYAML {
				fmt.Fprintln(a.stdout, "---")
			}
			if err := a.encode(output, update.Response); err != nil {
				return err
			}
			continue
		}
		t := l.changes(update.Response)
		if opening && len(t.Rows) == 0 {
			a.note(l.empty())
		}
		t.Rows = slices.DeleteFunc(t.Rows, func(row show.Row) bool {
			same := slices.Equal(shown[row.Name], row.Cells)
			shown[row.Name] = row.Cells
			return same
		})
		if output == formatName {
			t = namesOnly(t)
		}
		if columns.Write(a.stdout, t); a.stdout.err != nil {
			return a.stdout.err
		}
	}
	return nil
}

// namesOnly reduces a table to its names, each once.
func namesOnly(t show.Table) show.Table { return newNames(t, map[string]bool{}) }

// newNames reduces a table to the names that are not in seen, and adds them to it.
func newNames(t show.Table, seen map[string]bool) show.Table {
	var names show.Table
	for _, row := range t.Rows {
		if !seen[row.Name] {
			seen[row.Name] = true
			names.Rows = append(names.Rows, show.Row{Name: row.Name, Cells: []string{row.Name}})
		}
	}
	return names
}

// finish makes cmd the get command for the listing.
func (l listing[L, W]) finish(a *app, cmd *cobra.Command, q *query, complete lister, formats ...format) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction, cmd.RunE = arguments, a.completeArgument(complete), l.run(a, q)
	outputFlag(cmd, &q.output, append(formats, formatName)...)
	return cmd
}
