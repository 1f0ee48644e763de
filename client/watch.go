package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/paging"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// ErrHalted means that failures have stopped a rollout.
var ErrHalted = errors.New("the rollout is halted")

// WatchPools yields the pools now, and again whenever they change. Like every watch, it ends with an error: that of
// ctx, or one with the code Unavailable if the server was lost.
func (c *Client) WatchPools(ctx context.Context, req *pb.WatchPoolsRequest) iter.Seq2[*pb.WatchPoolsResponse, error] {
	return watch(ctx, c.admin.WatchPools, req)
}

// WatchNodes yields the nodes now, and then those that change. It ends as [Client.WatchPools] does.
func (c *Client) WatchNodes(ctx context.Context, req *pb.WatchNodesRequest) iter.Seq2[*pb.WatchNodesResponse, error] {
	return watch(ctx, c.admin.WatchNodes, req)
}

// WatchEvents yields the events so far, and then the new ones. It ends as [Client.WatchPools] does.
//
// The events so far come in one response, unless the request has a PageSize. Give it one where they may not fit in memory.
func (c *Client) WatchEvents(ctx context.Context, req *pb.WatchEventsRequest) iter.Seq2[*pb.WatchEventsResponse, error] {
	if req.GetPageSize() != 0 {
		return watch(ctx, c.admin.WatchEvents, req)
	}
	paged := &pb.WatchEventsRequest{PageSize: paging.MaxSize}
	proto.Merge(paged, req)
	return func(yield func(*pb.WatchEventsResponse, error) bool) {
		var soFar []*pb.Event
		for resp, err := range watch(ctx, c.admin.WatchEvents, paged) {
			if resp.GetMore() {
				soFar = append(soFar, resp.GetEvents()...)
				continue
			}
			if err == nil && soFar != nil {
				resp.Events = slices.Concat(soFar, resp.GetEvents())
				soFar = nil
			}
			if !yield(resp, err) {
				return
			}
		}
	}
}

func watch[Req, Resp any](ctx context.Context,
	open func(context.Context, *Req, ...grpc.CallOption) (grpc.ServerStreamingClient[Resp], error), req *Req,
) iter.Seq2[*Resp, error] {
	return func(yield func(*Resp, error) bool) {
		call, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := open(call, req)
		for err == nil {
			var resp *Resp
			if resp, err = stream.Recv(); err == nil && !yield(resp, nil) {
				return
			}
		}
		// The server knows the deadline too, and may be the first to notice it.
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 100*time.Millisecond {
			<-ctx.Done()
		}
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		yield(nil, err)
	}
}

// WaitForRollout waits until a pool is [Updated], through pauses, soaks, approvals and windows, and returns it as it last saw it.
// If the rollout halts, the error is [ErrHalted]. Once it has reached a server it outlasts that server's loss, until ctx ends.
// Progress, if not nil, is called with each new state.
func (c *Client) WaitForRollout(ctx context.Context, pool string, progress func(*pb.Pool)) (*pb.Pool, error) {
	last, err := c.WaitForRollouts(ctx, []string{pool}, progress)
	return last[0], err
}

// WaitForRollouts is [Client.WaitForRollout] for several pools, over one stream. It ends once each has been updated, or one has
// halted. It returns them in the order given, with nil for one that it never saw.
func (c *Client) WaitForRollouts(ctx context.Context, pools []string, progress func(*pb.Pool)) ([]*pb.Pool, error) {
	last := make([]*pb.Pool, len(pools))
	if len(pools) == 0 || slices.Contains(pools, "") {
		return last, errors.New("no pool is named")
	}
	req := &pb.WatchPoolsRequest{}
	if len(pools) == 1 {
		req.Name = pools[0]
	}
	for {
		for resp, err := range c.WatchPools(ctx, req) {
			if err != nil {
				if last[0] == nil || status.Code(err) != codes.Unavailable {
					return last, err
				}
				break
			}
			if err := notePools(pools, last, resp.GetPools(), progress); err != nil {
				return last, err
			}
			if !slices.ContainsFunc(last, func(p *pb.Pool) bool { return !Updated(p) }) {
				return last, nil
			}
		}
		select {
		case <-ctx.Done():
			return last, ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// notePools puts in last the new state of each named pool that has yet to be updated. Its error is for one that is gone or halted.
func notePools(names []string, last, now []*pb.Pool, progress func(*pb.Pool)) (err error) {
	byName := make(map[string]*pb.Pool, len(now))
	for _, p := range now {
		byName[p.GetName()] = p
	}
	for i, name := range names {
		p := byName[name]
		switch {
		case Updated(last[i]):
			continue
		case p == nil:
			return callError{status.Newf(codes.NotFound, "there is no pool %q; `lockstep get pools` lists them", name)}
		case progress != nil && !proto.Equal(p, last[i]):
			progress(p)
		}
		if last[i] = p; p.GetHalted() && err == nil {
			err = fmt.Errorf("pool %s: %w", name, ErrHalted)
		}
	}
	return err
}

// Updated says whether every node of a pool is done on its target and with its rolling reboot or patch. Held nodes, and the
// offline ones of a pool that ignores those, do not count, so the pool's counts may still differ.
func Updated(pool *pb.Pool) bool {
	for _, condition := range pool.GetConditions() {
		if condition.GetType() == "Updated" {
			return condition.GetStatus()
		}
	}
	return false
}
