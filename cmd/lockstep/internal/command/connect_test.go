package command

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/status"
)

func TestFrozenServerEndsACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{servers: []string{"frozen.example:7443"}}
		err := f.within(t.Context(), callTimeout, func(ctx context.Context) error {
			<-ctx.Done()
			return status.FromContextError(ctx.Err()).Err()
		})
		if !errors.Is(err, errNoAnswer) || !strings.Contains(err.Error(), "frozen.example:7443 in 25s; check") {
			t.Errorf("got %v, want the address, the time and what to do", err)
		}
	})
}
