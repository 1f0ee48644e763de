package command

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/paging"
)

// longList is a list that is fetched a page at a time, and printed as it comes.
type longList[Page paging.Page, Item proto.Message] struct {
	fetch func(ctx context.Context, token string) (Page, error)
	// items returns what to print of a page.
	items func(Page) []Item
	// key is the list's name in JSON and YAML.
	key   string
	table func([]Item) show.Table
	// empty says that there is nothing, and what to do next.
	empty string
}

func (l longList[Page, Item]) print(ctx context.Context, a *app, f *fleet, output format) error {
	if output.structured() {
		list := show.JSONList[Item](a.stdout, l.key)
		if output == formatYAML {
			list = show.YAMLList[Item](a.stdout, l.key)
		}
		if err := l.eachPage(ctx, f, list.Add); err != nil {
			return err // The document stays open, so that no parser takes JSON that broke off for the whole list.
		}
		return list.Close()
	}
	table, named, rows := show.NewLongTable(a.stdout), map[string]bool{}, 0
	err := l.eachPage(ctx, f, func(items []Item) error {
		part := l.table(items)
		if output == formatName {
			part = newNames(part, named)
		}
		rows += len(part.Rows)
		if table.Add(part); output == formatName {
			table.Flush()
		}
		return a.stdout.err
	})
	if table.Flush(); err == nil && rows == 0 {
		a.note(l.empty)
	}
	return err
}

// eachPage limits the time of each page and not of the whole, since take may write to a pager.
func (l longList[Page, Item]) eachPage(ctx context.Context, f *fleet, take func([]Item) error) error {
	fetch := func(token string) (page Page, err error) {
		err = f.within(ctx, callTimeout, func(ctx context.Context) (err error) {
			page, err = l.fetch(ctx, token)
			return err
		})
		if err != nil && token != "" {
			err = fmt.Errorf("the list is not complete: %w", err)
		}
		return page, err
	}
	for page, err := range paging.Follow("", fetch) {
		if err != nil {
			return err
		}
		if err := take(l.items(page)); err != nil {
			return fmt.Errorf("writing the result: %w", err)
		}
	}
	return nil
}
