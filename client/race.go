package client

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// stragglerWait is how long silent servers are still waited for once one has said that it cannot serve.
const stragglerWait = 2 * time.Second

// race asks servers 0 to n-1, each once the one before has failed or has had its head start, and returns the first answer
// that is not Unavailable. If there is none, it returns the most telling failure: a server's own word beats the transport's.
func race(ctx context.Context, n int, headStart time.Duration, ask func(ctx context.Context, i int) error) (int, error) {
	type answer struct {
		from int
		err  error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, n)
	var best answer
	var next, enough <-chan time.Time
	for asked, failed := 0, 0; failed < n; {
		if next = nil; asked < n {
			i := asked
			asking.Go(func() { answers <- answer{i, ask(ctx, i)} })
			asked, next = asked+1, time.After(headStart)
		} else if enough == nil && unfit(best.err) {
			enough = time.After(stragglerWait)
		}
		select {
		case <-next:
		case <-enough:
			return best.from, best.err
		case a := <-answers:
			if status.Code(a.err) != codes.Unavailable {
				return a.from, a.err
			}
			if failed++; best.err == nil || unfit(a.err) && !unfit(best.err) {
				best = a
			}
		}
	}
	return best.from, best.err
}
