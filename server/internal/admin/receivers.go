package admin

import (
	"context"
	"regexp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/notify"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

var (
	receiverName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	// errReceiverName does not repeat the name, which may be a URL in the wrong place.
	errReceiverName = status.Error(codes.InvalidArgument,
		`a receiver's name is at most 64 letters, digits and ".", "_" or "-", and starts with a letter or digit`)
)

func findReceiver(f *fleet.Fleet, name string) (*record.Receiver, error) {
	if !receiverName.MatchString(name) {
		return nil, errReceiverName
	}
	if r := f.Notifications.Receivers[name]; r != nil {
		return r, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no receiver %s; `lockstep notify list` shows them", name)
}

// CreateReceiver implements pb.AdminServiceServer.
func (s *Service) CreateReceiver(ctx context.Context, req *pb.CreateReceiverRequest) (*pb.CreateReceiverResponse, error) {
	name, pools := req.GetName(), slices.Compact(slices.Sorted(slices.Values(req.GetPools())))
	if !receiverName.MatchString(name) {
		return nil, errReceiverName
	}
	info := &pb.Receiver{Name: name, Pools: pools, Author: actor(ctx), CreateTime: timestamppb.Now()}
	r, secret, err := notify.NewReceiver(info, req.GetUrl())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	check := func(f *fleet.Fleet) error { return checkNewReceiver(ctx, f, info) }
	if err := s.state.Read(ctx, check); err != nil {
		return nil, err
	}
	if err := notify.CatchUp(ctx, s.state); err != nil {
		return nil, err
	}
	err = s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		tx.PutReceiver(r)
		tx.Audit(actor(ctx), "add receiver "+name+" for "+access.Scope(pools).String())
		return check(f)
	})
	if err != nil {
		return nil, err
	}
	return &pb.CreateReceiverResponse{Receiver: info, SigningSecret: secret}, nil
}

func checkNewReceiver(ctx context.Context, f *fleet.Fleet, info *pb.Receiver) error {
	for _, pool := range info.GetPools() {
		if err := checkPool(ctx, f, pool); err != nil {
			return err
		}
	}
	switch receivers := f.Notifications.Receivers; {
	case receivers[info.GetName()] != nil:
		return status.Errorf(codes.AlreadyExists,
			"receiver %[1]s exists; choose another name, or run `lockstep notify delete %[1]s` first", info.GetName())
	case len(receivers) >= notify.MaxReceivers:
		return status.Errorf(codes.FailedPrecondition, "a fleet has at most %d receivers; delete one first", notify.MaxReceivers)
	}
	return nil
}

// ListReceivers implements pb.AdminServiceServer.
func (s *Service) ListReceivers(ctx context.Context, _ *pb.ListReceiversRequest) (*pb.ListReceiversResponse, error) {
	resp := &pb.ListReceiversResponse{}
	return resp, s.state.Read(ctx, func(f *fleet.Fleet) error { resp.Receivers = notify.Status(f); return nil })
}

// TestReceiver implements pb.AdminServiceServer.
func (s *Service) TestReceiver(ctx context.Context, req *pb.TestReceiverRequest) (*pb.TestReceiverResponse, error) {
	var r *record.Receiver
	err := s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) (err error) {
		r, err = findReceiver(f, req.GetName())
		tx.Audit(actor(ctx), "test receiver "+req.GetName())
		return err
	})
	if err != nil {
		return nil, err
	}
	id, err := notify.Test(ctx, r, actor(ctx))
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition,
			"receiver %s did not take the test: %v; mend it, or delete it and add it with another URL", req.GetName(), err)
	}
	return &pb.TestReceiverResponse{Id: id}, nil
}

// DeleteReceiver implements pb.AdminServiceServer.
func (s *Service) DeleteReceiver(ctx context.Context, req *pb.DeleteReceiverRequest) (*pb.DeleteReceiverResponse, error) {
	resp := &pb.DeleteReceiverResponse{}
	return resp, s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		r, err := findReceiver(f, req.GetName())
		resp.DiscardedCount = int32(len(f.Notifications.Queues[r.GetId()]))
		tx.DeleteReceiver(req.GetName())
		tx.Audit(actor(ctx), "delete receiver "+req.GetName())
		return err
	})
}
