package client

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAServerThatCannotServeIsPassedOver(t *testing.T) {
	down, denied := status.Error(codes.Unavailable, "connection refused"), status.Error(codes.PermissionDenied, "deleted")
	alike := status.Error(codes.Unavailable, "the server closed the connection")
	frozen := errors.New("never answers")
	for name, c := range map[string]struct {
		answers []error
		winner  int
		took    time.Duration
	}{
		"the first serves":                 {[]error{nil, nil}, 0, 0},
		"a failure is not waited out":      {[]error{down, errNotServing, nil}, 2, 0},
		"silence costs a head start":       {[]error{frozen, frozen, nil}, 2, 2 * headStart},
		"a refusal is an answer":           {[]error{denied, nil}, 0, 0},
		"a server's word beats a dial's":   {[]error{down, errNotServing, down}, 1, 0},
		"words alone are no server's word": {[]error{alike, errNotServing}, 1, 0},
		"silence does not hide a reason":   {[]error{frozen, errNotServing}, 1, headStart + stragglerWait},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			winner, err := race(t.Context(), len(c.answers), headStart, func(ctx context.Context, i int) error {
				if errors.Is(c.answers[i], frozen) {
					<-ctx.Done()
				}
				return c.answers[i]
			})
			if took := time.Since(start); winner != c.winner || !errors.Is(err, c.answers[c.winner]) || took != c.took {
				t.Errorf("%s: got server %d and %v after %s, want server %d after %s", name, winner, err, took, c.winner, c.took)
			}
		})
	}
}
