// Package paging follows the pages of the admin API's lists.
package paging

import "iter"

const (
	// MaxSize is the most items that a server puts in one page.
	MaxSize = 10_000
	// NodesSize is the size to ask for with nodes, each of which takes ten times the memory of an event.
	NodesSize = 2000
)

// Page is the response of a paged list.
type Page interface{ GetNextPageToken() string }

// Follow yields each page from that of a token on, and ends at the first error. The empty token is that of the first page.
// A server that knows no pages answers with the whole list, which is then the only page.
func Follow[P Page](token string, fetch func(token string) (P, error)) iter.Seq2[P, error] {
	return func(yield func(P, error) bool) {
		for next := token; ; {
			page, err := fetch(next)
			next = page.GetNextPageToken()
			if !yield(page, err) || err != nil || next == "" {
				return
			}
		}
	}
}
