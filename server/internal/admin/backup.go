package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// receiptPurpose is what a backup's receipt is sealed for. The receipt holds the time at which the backup began.
const receiptPurpose = "backup receipt"

// Backup implements pb.AdminServiceServer.
func (s *Service) Backup(req *pb.BackupRequest, stream pb.AdminService_BackupServer) error {
	ctx := stream.Context()
	if receipt := req.GetSavedReceipt(); len(receipt) > 0 {
		return s.countBackup(ctx, receipt)
	}
	taken, err := proto.Marshal(timestamppb.Now())
	if err != nil {
		return err
	}
	s.note(ctx, func(tx *state.Tx) { tx.Audit(actor(ctx), "take a backup") })
	err = s.store.WriteBackup(ctx, pieces{stream}, pki.Label(s.state.Authorities().Current().Certificate))
	if errors.Is(err, store.ErrConflict) {
		return status.Error(codes.Aborted, "old revisions were collected while the backup was being read; take it again")
	} else if err != nil {
		return err
	}
	return stream.Send(&pb.BackupResponse{Receipt: s.store.Seal(receiptPurpose, taken)})
}

// countBackup records the time of a backup that a client has saved.
func (s *Service) countBackup(ctx context.Context, receipt []byte) error {
	taken := &timestamppb.Timestamp{}
	plain, err := s.store.Unseal(receiptPurpose, receipt)
	if err != nil || proto.Unmarshal(plain, taken) != nil {
		return status.Error(codes.InvalidArgument, "that is not the receipt of a backup of this fleet")
	}
	return s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		// A newer backup may have been saved meanwhile. A time in the future comes from a wrong clock, and is replaced.
		if last := f.Epoch.GetBackupTime().AsTime(); last.Before(taken.AsTime()) || last.After(tx.Now) {
			tx.EditEpoch(func(e *record.Epoch) { e.BackupTime = taken })
		}
		return nil
	})
}

// note writes if it can. An etcd that is too full for that needs its backup all the more.
func (s *Service) note(ctx context.Context, write func(*state.Tx)) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = s.state.Update(ctx, func(_ *fleet.Fleet, tx *state.Tx) error { write(tx); return nil })
}

// pieces writes to a backup's stream.
type pieces struct{ stream pb.AdminService_BackupServer }

func (p pieces) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := p.stream.Send(&pb.BackupResponse{Data: piece}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
