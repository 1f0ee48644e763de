package admin

import (
	"context"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// DiffRevision implements pb.AdminServiceServer.
func (s *Service) DiffRevision(ctx context.Context, req *pb.DiffRevisionRequest) (*pb.DiffRevisionResponse, error) {
	req.Contents = disclosure(ctx, req.GetContents())
	return s.reviser.Diff(ctx, req)
}
