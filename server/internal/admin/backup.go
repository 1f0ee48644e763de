package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// Backup implements pb.AdminServiceServer.
func (s *Service) Backup(_ *pb.BackupRequest, stream pb.AdminService_BackupServer) error {
	ctx, taken := stream.Context(), timestamppb.Now()
	s.note(ctx, func(tx *state.Tx) { tx.Audit(actor(ctx), "take a backup") })
	err := s.store.WriteBackup(ctx, pieces{stream}, pki.Pin(s.ca.Certificate))
	if errors.Is(err, store.ErrConflict) {
		return status.Error(codes.Aborted, "old revisions were collected while the backup was being read; take it again")
	} else if err != nil {
		return err
	}
	s.note(ctx, func(tx *state.Tx) { tx.EditEpoch(func(e *record.Epoch) { e.BackupTime = taken }) })
	return nil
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
