package budget

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestOneRequestIsWorkedOnAtATimeAndChangesGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Budget
		var order []string
		var calls sync.WaitGroup
		began := time.Now()
		for _, name := range []string{"plan 1", "plan 2", "plan 3", "dry run", "change 1", "change 2"} {
			ticket := b.Enter(map[byte]Kind{'p': Plan, 'd': Change, 'c': Change}[name[0]])
			calls.Go(func() {
				defer ticket.Leave()
				if name == "dry run" {
					data, _ := proto.Marshal(&pb.ApplyRequest{DryRun: true})
					_ = errors.Join(ticket.Keep(data), ticket.Decode(t.Context(), &pb.ApplyRequest{}))
				}
				_ = ticket.Work(t.Context(), func(context.Context) error {
					order = append(order, name)
					time.Sleep(time.Second)
					return nil
				})
			})
			synctest.Wait()
		}
		calls.Wait()
		if !slices.Equal(order, []string{"plan 1", "change 1", "change 2", "plan 2", "plan 3", "dry run"}) || time.Since(began) != 6*time.Second {
			t.Errorf("got %q in %s", order, time.Since(began))
		}
		if b.held != 0 {
			t.Errorf("%d bytes are still held", b.held)
		}
	})
}

func TestTheLargestPlanMakesRoom(t *testing.T) {
	var b Budget
	large, small, change := b.Enter(Plan), b.Enter(Plan), b.Enter(Change)
	if err := errors.Join(large.Hold(100<<20), small.Hold(1<<20), change.Hold(120<<20)); err != nil {
		t.Fatal(err)
	}
	if got := []error{large.Hold(1), small.Hold(1), change.Hold(MaxRequest)}; !slices.Equal(got, []error{errFull, nil, errTooLarge}) {
		t.Errorf("got %v", got)
	}
}

func TestACallerIsToldWhyBeforeTheirTimeIsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Budget
		var slow sync.WaitGroup
		defer slow.Wait()
		slow.Go(func() {
			err := b.Enter(Plan).Work(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
			if !errors.Is(err, errSlow) {
				t.Errorf("a plan without end got %v", err)
			}
		})
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if err := b.Enter(Plan).Work(ctx, nil); !errors.Is(err, errBusy) || ctx.Err() != nil {
			t.Errorf("got %v, and the context %v", err, ctx.Err())
		}
	})
}

func TestARequestOfTooManyPartsIsNotDecoded(t *testing.T) {
	emptyManifest, req := []byte{0x0a, 0}, &pb.ApplyRequest{}
	if err := Unmarshal(bytes.Repeat(emptyManifest, maxParts+1), req); status.Code(err) != codes.ResourceExhausted || req.GetManifests() != nil {
		t.Errorf("got %v", err)
	}
	if err := Unmarshal(bytes.Repeat(emptyManifest, maxParts), req); err != nil || len(req.GetManifests()) != maxParts {
		t.Errorf("got %v", err)
	}
}
