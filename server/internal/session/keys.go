package session

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revoke"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// keyProgress returns what to record of a report, which is nil from a daemon that cannot revoke keys.
func keyProgress(f *fleet.Fleet, report *pb.KeyReport) *record.KeyProgress {
	if report == nil {
		return nil
	}
	length, known := f.Keys.LengthAt(report.GetVersion())
	if report.GetProblem() != "" {
		return &record.KeyProgress{Problem: cmp.Or(clean(report.GetProblem()), "it does not say why")}
	}
	return &record.KeyProgress{Acknowledged: int32(length), Ahead: !known}
}

// ReportKeys records how far a node is with the revoked keys, if that has changed.
func ReportKeys(f *fleet.Fleet, tx *state.Tx, n *fleet.Node, report *pb.KeyReport) {
	if progress := keyProgress(f, report); !proto.Equal(progress, n.GetKeys()) {
		rec := n.Draft()
		rec.Keys = progress
		tx.PutNode(rec)
	}
}

// KeyList answers a node's request, once the entries in it have been taken back.
func KeyList(f *fleet.Fleet, req *pb.KeyListRequest) *pb.KeyList {
	length, known := f.Keys.LengthAt(req.GetVersion())
	if !known && len(req.GetEntries()) == 0 {
		return &pb.KeyList{UnknownVersion: true}
	}
	return &pb.KeyList{Entries: f.Keys.GetEntries()[length:], Version: f.Keys.Version()}
}

func (c *session) keyList(ctx context.Context, req *pb.KeyListRequest) (list *pb.KeyList, err error) {
	if len(req.GetEntries()) > 0 {
		err = c.update(ctx, func(f *fleet.Fleet, tx *state.Tx, n *fleet.Node) error {
			err := revoke.SignerOf(f).TakeBack(f, tx, n.GetName(), req.GetEntries())
			if status.Code(err) == codes.ResourceExhausted {
				return refusal(status.Convert(err).Message())
			}
			return err
		})
	}
	c.state.Peek(func(f *fleet.Fleet) { list = KeyList(f, req) })
	return list, err
}
