// Package client is Lockstep's Go SDK.
//
// [Client] is for people's tools: it applies configs, lists, watches, and waits for rollouts. [Join] and [Session] are for
// those who write a node agent of their own; package node has Lockstep's.
//
// An error that comes from a call carries its gRPC code, which status.Code returns.
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Client calls a fleet's admin API. Its methods may be called at the same time.
type Client struct {
	router *router
	admin  pb.AdminServiceClient
}

// Connect returns a client. It dials at the first call, and again whenever the connection is lost.
//
// With several addresses, each call goes to a server that has just shown that it can serve. If that one is lost during
// the call, reads and changes that are harmless to repeat go to another. Any other change then ends with the code
// Unavailable and a message that says that it may have been made.
func Connect(cfg Config) (*Client, error) {
	config, err := cfg.tls()
	if err != nil {
		return nil, err
	}
	r, err := newRouter(cfg.Servers, config)
	if err != nil {
		return nil, err
	}
	return &Client{router: r, admin: pb.NewAdminServiceClient(r)}, nil
}

// Close ends the connections and all watches.
func (c *Client) Close() error { return c.router.close() }

// Admin returns the whole admin API, for the calls that have no method here.
func (c *Client) Admin() pb.AdminServiceClient { return c.admin }

// RefusedError means that an apply was refused whole, and changed nothing.
type RefusedError struct {
	// Diagnostics are all errors and warnings, each with its file, line and field.
	Diagnostics []*pb.Diagnostic
}

// Error gives the first mistake, and the number of the others.
func (e *RefusedError) Error() string {
	mistakes := slices.DeleteFunc(slices.Clone(e.Diagnostics), func(d *pb.Diagnostic) bool { return d.GetSeverity() != pb.Severity_SEVERITY_ERROR })
	if len(mistakes) == 0 {
		return "refused"
	}
	first, s := mistakes[0], "refused: "
	if first.GetFile() != "" {
		s += fmt.Sprintf("%s:%d: ", first.GetFile(), first.GetLine())
	}
	if first.GetField() != "" {
		s += first.GetField() + ": "
	}
	if s += first.GetMessage(); len(mistakes) > 1 {
		s += fmt.Sprintf(" (and %d more)", len(mistakes)-1)
	}
	return s
}

// Apply stores configs and pools as one revision. If the server refuses them, the error is a [*RefusedError].
func (c *Client) Apply(ctx context.Context, req *pb.ApplyRequest) (*pb.Change, error) {
	data, err := proto.Marshal(req)
	if err != nil {
		return nil, fmt.Errorf("%w; put a file that is not UTF-8 in Manifest.Data", err)
	}
	var resp *pb.ApplyStreamResponse
	err = c.router.call(ctx, repeatableApply(req), func(ctx context.Context, conn *grpc.ClientConn, sent grpc.CallOption) error {
		stream, err := pb.NewAdminServiceClient(conn).ApplyStream(ctx, sent)
		if err != nil {
			return err
		}
		resp, err = upload(stream, data, func(piece []byte) *pb.ApplyStreamRequest { return &pb.ApplyStreamRequest{Data: piece} })
		return err
	})
	if err != nil {
		return nil, err
	}
	if resp.GetChange() == nil {
		return nil, &RefusedError{Diagnostics: resp.GetRefusal()}
	}
	return resp.GetChange(), nil
}

// Plan says what an apply would change, and what that would make each node do. It stores nothing. If the server would
// refuse the apply, the error is a [*RefusedError].
func (c *Client) Plan(ctx context.Context, req *pb.PlanRequest) (*pb.PlanResponse, error) {
	data, err := proto.Marshal(req)
	if err != nil {
		return nil, fmt.Errorf("%w; put a file that is not UTF-8 in Manifest.Data", err)
	}
	var resp *pb.PlanStreamResponse
	err = c.router.call(ctx, true, func(ctx context.Context, conn *grpc.ClientConn, sent grpc.CallOption) error {
		stream, err := pb.NewAdminServiceClient(conn).PlanStream(ctx, sent)
		if err != nil {
			return err
		}
		resp, err = upload(stream, data, func(piece []byte) *pb.PlanStreamRequest { return &pb.PlanStreamRequest{Data: piece} })
		return err
	})
	if err != nil {
		return nil, err
	}
	if resp.GetPlan() == nil {
		return nil, &RefusedError{Diagnostics: resp.GetRefusal()}
	}
	return resp.GetPlan(), nil
}

// upload sends a serialized request in pieces, and returns the answer.
func upload[Req, Resp any](stream grpc.ClientStreamingClient[Req, Resp], data []byte, wrap func([]byte) *Req) (*Resp, error) {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := stream.Send(wrap(piece)); errors.Is(err, io.EOF) {
			break // The server has ended the call, and CloseAndRecv says why.
		} else if err != nil {
			return nil, err
		}
	}
	return stream.CloseAndRecv()
}

// Pools lists pools by name. A nil request selects all.
func (c *Client) Pools(ctx context.Context, req *pb.ListPoolsRequest) ([]*pb.Pool, error) {
	resp, err := c.admin.ListPools(ctx, req)
	return resp.GetPools(), err
}
