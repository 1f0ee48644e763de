// Package budget bounds the memory of all plans and applies together, so that no caller can take the server from its nodes.
//
// Requests that wait share one allowance of bytes, and are worked on one at a time. The limits on an input bound what that
// one takes. Changes go before plans, and when the allowance is used up, the largest plan is refused first.
package budget

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// MaxRequest is the renderer's limit on an input, with room for the files' names.
	MaxRequest = 132 << 20
	// allowance has room for the largest request, and for ordinary ones beside it.
	allowance = MaxRequest + 60<<20
	// overhead is what a call takes before it has sent anything.
	overhead = 256 << 10
	// longestPlan is how long a plan may keep everyone else waiting.
	longestPlan = 45 * time.Second
)

var (
	errTooLarge = status.Error(codes.ResourceExhausted, "an input is at most 128 MiB; apply the files in several parts")
	errFull     = status.Error(codes.ResourceExhausted,
		"the server has no memory for this beside the other plans and applies, and changed nothing; try again when they have finished")
	errBusy = status.Error(codes.ResourceExhausted,
		"the server was busy with other plans and applies for as long as this call could wait, and changed nothing; try again")
	errSlow = status.Errorf(codes.ResourceExhausted, "a plan may take %s; plan the files in several parts", longestPlan)
)

// Kind says how urgent a request is. The more urgent is the lower.
type Kind int

// The kinds.
const (
	Change Kind = iota
	Plan
)

// KindOf returns the kind of an apply.
func KindOf(req *pb.ApplyRequest) Kind {
	if req.GetDryRun() {
		return Plan
	}
	return Change
}

// Budget is one server's. The zero value is ready to use.
type Budget struct {
	mu sync.Mutex
	// tickets are in the order in which they came.
	tickets []*Ticket
	working *Ticket
	held    int
}

// Ticket is one request's share. Its fields are under the budget's lock.
type Ticket struct {
	budget *Budget
	kind   Kind
	bytes  int
	// pieces are kept here, so that refusing a caller who has stalled frees them.
	pieces [][]byte
	// ready means that the request is whole, and waits for its turn.
	ready bool
	// decided is closed once it has its turn, or has been refused.
	decided chan struct{}
	refused bool
}

// Enter gives a request a ticket, which it must Leave.
func (b *Budget) Enter(kind Kind) *Ticket {
	t := &Ticket{budget: b, kind: kind, decided: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tickets = append(b.tickets, t)
	t.hold(overhead)
	return t
}

// Hold counts memory that a request takes while it waits.
func (t *Ticket) Hold(size int) error { return t.add(size, nil) }

// Keep is Hold for a piece of a request that comes in a stream.
func (t *Ticket) Keep(piece []byte) error {
	const sliceHeader = 64
	return t.add(len(piece)+sliceHeader, piece)
}

func (t *Ticket) add(size int, piece []byte) error {
	t.budget.mu.Lock()
	defer t.budget.mu.Unlock()
	if t.bytes+size > MaxRequest {
		return errTooLarge
	}
	if !t.refused {
		t.pieces = append(t.pieces, piece)
		t.hold(size)
	}
	if t.refused {
		return errFull
	}
	return nil
}

// hold makes room by refusing requests, which may include this one.
func (t *Ticket) hold(size int) {
	b := t.budget
	t.bytes, b.held = t.bytes+size, b.held+size
	for b.held > allowance {
		waiting := slices.DeleteFunc(slices.Clone(b.tickets), func(other *Ticket) bool { return other == b.working })
		last := slices.MaxFunc(waiting, func(x, y *Ticket) int {
			return cmp.Or(cmp.Compare(x.kind, y.kind), cmp.Compare(x.bytes, y.bytes))
		})
		b.remove(last)
		last.refused = true
		close(last.decided)
	}
}

func (b *Budget) remove(t *Ticket) {
	b.tickets = slices.DeleteFunc(b.tickets, func(other *Ticket) bool { return other == t })
	b.held -= t.bytes
	t.bytes, t.pieces = 0, nil
}

// next gives the turn away, if it is free.
func (b *Budget) next() {
	if b.working != nil {
		return
	}
	for _, t := range b.tickets {
		if t.ready && (b.working == nil || t.kind < b.working.kind) {
			b.working = t
		}
	}
	if b.working != nil {
		close(b.working.decided)
	}
}

// Decode waits for the request's turn, and decodes the pieces that were kept into req. A dry run turns out to be a plan
// only now, and so gives its turn up again.
func (t *Ticket) Decode(ctx context.Context, req proto.Message) error {
	if err := t.await(ctx); err != nil {
		return err
	}
	// No one else touches the ticket whose turn it is.
	data := bytes.Join(t.pieces, nil)
	t.pieces = nil
	if err := Unmarshal(data, req); err != nil {
		return err
	}
	if apply, ok := req.(*pb.ApplyRequest); ok && KindOf(apply) == Plan {
		b := t.budget
		b.mu.Lock()
		defer b.mu.Unlock()
		b.working, t.kind, t.decided = nil, Plan, make(chan struct{})
		t.hold(max(Size(apply)-t.bytes, 0))
		b.next()
	}
	return nil
}

// Work waits for the request's turn, and then does its work.
func (t *Ticket) Work(ctx context.Context, work func(context.Context) error) error {
	if err := t.await(ctx); err != nil {
		return err
	}
	if t.kind == Change {
		return work(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, longestPlan, errSlow)
	defer cancel()
	err := work(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errSlow) {
		return errSlow
	}
	return err
}

func (t *Ticket) await(ctx context.Context) error {
	t.budget.mu.Lock()
	t.ready = true
	t.budget.next()
	working := t.budget.working == t
	t.budget.mu.Unlock()
	if working {
		return nil
	}
	// A caller who would run out of time is told why while they still listen.
	var tooLate <-chan time.Time
	if deadline, has := ctx.Deadline(); has {
		tooLate = time.After(time.Until(deadline) * 9 / 10)
	}
	select {
	case <-t.decided:
		if t.refused {
			return errFull
		}
		return nil
	case <-tooLate:
		return errBusy
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Leave gives back all that a request had.
func (t *Ticket) Leave() {
	b := t.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.remove(t); b.working == t {
		b.working = nil
		b.next()
	}
}
