package admin

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/paging"
	"github.com/lockstep-fleet/lockstep/server/internal/budget"
	"github.com/lockstep-fleet/lockstep/store"
)

// limit is how much one answer may hold.
type limit struct{ items, bytes int }

// pageBytes keeps a page within the 4 MiB that gRPC clients accept by default.
const pageBytes = 3 << 20

// wholeList is for a client that asks for no pages. It would take a first page for the whole list, so it gets all or an error.
var wholeList = limit{items: 50_000, bytes: 16 << 20}

func limitOf(pageSize int32, pageToken string) (limit, error) {
	switch {
	case pageSize < 0:
		return limit{}, status.Error(codes.InvalidArgument, "page_size must not be negative")
	case pageSize > 0:
		return limit{items: min(int(pageSize), paging.MaxSize), bytes: pageBytes}, nil
	case pageToken != "":
		return limit{items: paging.MaxSize, bytes: pageBytes}, nil
	}
	return wholeList, nil
}

// page collects the items of one answer.
type page[T proto.Message] struct {
	limit limit
	items []T
	bytes int
	// more says that an item did not fit.
	more bool
}

// add says whether an item fits. The first always does, so that a list moves on whatever the size of its items.
func (p *page[T]) add(item T) bool {
	p.bytes += proto.Size(item)
	p.more = len(p.items) == p.limit.items || len(p.items) > 0 && p.bytes > p.limit.bytes
	if !p.more {
		p.items = append(p.items, item)
	}
	return !p.more
}

// refit leaves to the next page the items that no longer fit, now that some have grown.
func (p *page[T]) refit() {
	fitted := page[T]{limit: p.limit}
	for _, item := range p.items {
		if !fitted.add(item) {
			*p = fitted
			return
		}
	}
}

// checkWhole refuses a list that was asked for whole, and does not fit. Narrow says how to ask for less.
func (p *page[T]) checkWhole(what, narrow string) error {
	if !p.more || p.limit != wholeList {
		return nil
	}
	return status.Errorf(codes.ResourceExhausted, "there are too many %s for one answer, which holds %d or %d MiB; "+
		"upgrade the lockstep command or the SDK, which then ask for pages, or %s. In the API, set page_size",
		what, wholeList.items, wholeList.bytes>>20, narrow)
}

// itemsPerCheck is how many items are put in pages between two looks at the garbage. One list of 10,000 nodes leaves too
// little garbage to make its caller wait for a collection.
const itemsPerCheck = 25_000

// pageTurn lets one page be built at a time, which bounds the memory of all callers' lists together.
type pageTurn struct {
	lock *semaphore.Weighted
	// unchecked counts the items since the last look at the garbage.
	unchecked int
}

func newPageTurn() *pageTurn { return &pageTurn{lock: semaphore.NewWeighted(1)} }

// build has add fill the page, once it is this caller's turn.
func (p *page[T]) build(ctx context.Context, turn *pageTurn, add func() error) error {
	if err := turn.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turn.lock.Release(1)
	if turn.unchecked >= itemsPerCheck {
		turn.unchecked = 0
		budget.CollectGarbage()
	}
	err := add()
	turn.unchecked += len(p.items)
	return err
}

var errPageToken = status.Error(codes.InvalidArgument, "this fleet gave no such page_token for this request; pass next_page_token "+
	"as it came and change nothing else but page_size, or leave the token out to start again")

// pageTokens makes and reads the tokens of one list, each of which holds a cursor. They are sealed with the fleet's key, so that
// every server can read them, and a user who is confined to some pools learns nothing from them. A token grants nothing: each
// page is authorized by itself.
type pageTokens[Cursor string | eventCursor] struct {
	sealer store.Sealer
	label  string
}

// newPageTokens is given the list's name and its filters. A token is good for no other.
func newPageTokens[Cursor string | eventCursor](sealer store.Sealer, list ...string) pageTokens[Cursor] {
	return pageTokens[Cursor]{sealer, fmt.Sprintf("page token %q", list)}
}

func (t pageTokens[Cursor]) seal(cursor Cursor) (*string, error) {
	data, err := json.Marshal(cursor)
	return new(base64.RawURLEncoding.EncodeToString(t.sealer.Seal(t.label, data))), err
}

// open returns the zero cursor for the empty token.
func (t pageTokens[Cursor]) open(token string) (cursor Cursor, _ error) {
	if token == "" {
		return cursor, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil {
		data, err = t.sealer.Unseal(t.label, data)
	}
	if err != nil || json.Unmarshal(data, &cursor) != nil {
		return cursor, errPageToken
	}
	return cursor, nil
}
