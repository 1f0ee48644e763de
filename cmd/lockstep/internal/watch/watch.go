// Package watch keeps the SDK's watches going while a server restarts.
package watch

import (
	"context"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const pause = 250 * time.Millisecond

// Update is one response of a watch.
type Update[R any] struct {
	Response R
	// First marks a stream's first response, which holds everything and not only what changed.
	First bool
}

// Lasting ranges over stream again whenever the server is lost. At the start of each outage it calls lost, and it gives
// up if that returns false. It ends with an error, as the stream does.
func Lasting[R any](ctx context.Context, stream iter.Seq2[R, error], lost func(error) bool) iter.Seq2[Update[R], error] {
	return func(yield func(Update[R], error) bool) {
		for down := false; ; {
			first := true
			for resp, err := range stream {
				if err != nil {
					if status.Code(err) != codes.Unavailable || !down && !lost(err) {
						yield(Update[R]{}, err)
						return
					}
					down = true
					break
				}
				if !yield(Update[R]{resp, first}, nil) {
					return
				}
				first, down = false, false
			}
			if err := Pause(ctx); err != nil {
				yield(Update[R]{}, err)
				return
			}
		}
	}
}

// Pause waits between two tries to reach a server.
func Pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
