package client

import (
	"context"
	"path"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// repeatable says whether an admin method does no more, and answers no differently, when it is carried out twice.
// One that is not named here is taken not to be.
func repeatable(method string) bool {
	switch method {
	case pb.AdminService_Plan_FullMethodName, pb.AdminService_DiffRevision_FullMethodName,
		pb.AdminService_SurveyPools_FullMethodName, pb.AdminService_RenewUser_FullMethodName, pb.AdminService_DiffNode_FullMethodName,
		pb.AdminService_PausePool_FullMethodName, pb.AdminService_ResumePool_FullMethodName,
		pb.AdminService_HoldNode_FullMethodName, pb.AdminService_UnholdNode_FullMethodName:
		return true
	}
	name := path.Base(method)
	return strings.HasPrefix(name, "List") || strings.HasPrefix(name, "Get")
}

// repeatableApply is false where a second apply would mislead: it would be refused for the revision that the first made,
// or would not name what the first pruned.
func repeatableApply(req *pb.ApplyRequest) bool {
	return req.GetDryRun() || req.GetIfRevision() == 0 && !req.GetPrune()
}

// call carries out one admin call. Send must pass its option on, which tells whether the call left this machine.
func (r *router) call(ctx context.Context, mayRepeat bool, send func(context.Context, *grpc.ClientConn, grpc.CallOption) error) error {
	return r.inTurn(ctx, func(server *endpoint) (again bool, err error) {
		conn, err := r.connect(server)
		if err != nil {
			return false, err
		}
		ctx, end := context.WithCancelCause(ctx)
		defer end(nil)
		defer r.guard(ctx, server, steadily, end)()
		var reached peer.Peer
		err = whyEnded(ctx, send(ctx, conn, grpc.Peer(&reached)))
		if status.Code(err) != codes.Unavailable || mayRepeat || reached.Addr == nil || wire.ReasonOf(err) == wire.NoEtcd {
			return true, err
		}
		return false, callError{status.Newf(codes.Unavailable, "the change may or may not have been made, so look before you repeat it: %v",
			explain([]string{server.address}, err))}
	})
}

// whyEnded gives a call that its guard ended the guard's reason.
func whyEnded(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); status.Code(err) == codes.Canceled && status.Code(cause) == codes.Unavailable {
		return cause
	}
	return err
}

// Invoke implements grpc.ClientConnInterface.
func (r *router) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	mayRepeat := repeatable(method)
	if apply, ok := req.(*pb.ApplyRequest); ok {
		mayRepeat = repeatableApply(apply)
	}
	return r.call(ctx, mayRepeat, func(ctx context.Context, conn *grpc.ClientConn, sent grpc.CallOption) error {
		return conn.Invoke(ctx, method, req, reply, append([]grpc.CallOption{sent}, opts...)...)
	})
}

// NewStream implements grpc.ClientConnInterface. A stream stays with its server, and ends as Unavailable if that is lost.
func (r *router) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	var opened grpc.ClientStream
	err := r.inTurn(ctx, func(server *endpoint) (again bool, err error) {
		conn, err := r.connect(server)
		if err != nil {
			return false, err
		}
		ctx, end := context.WithCancelCause(ctx)
		unguard := r.guard(ctx, server, steadily, end)
		finish := func() { unguard(); end(nil) }
		stream, err := conn.NewStream(ctx, desc, method, opts...)
		if err != nil {
			finish()
			return true, whyEnded(ctx, err)
		}
		context.AfterFunc(stream.Context(), finish)
		opened = guardedStream{stream, func(err error) error { return explain([]string{server.address}, whyEnded(ctx, err)) }}
		return false, nil
	})
	return opened, err
}

// guardedStream is a stream whose errors say why it ended.
type guardedStream struct {
	grpc.ClientStream
	explain func(error) error
}

func (s guardedStream) RecvMsg(m any) error { return s.explain(s.ClientStream.RecvMsg(m)) }
