package admin

import (
	"errors"
	"path"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/forecast"
)

// GetRenderedFile implements pb.AdminServiceServer. It holds one chunk of the file at a time.
func (s *Service) GetRenderedFile(req *pb.GetRenderedFileRequest, stream pb.AdminService_GetRenderedFileServer) error {
	if req.GetName() == "" || !path.IsAbs(req.GetPath()) {
		return status.Error(codes.InvalidArgument, `give the "name" of a rendered config or a pool, and an absolute "path"`)
	}
	listed, err := s.ListRendered(stream.Context(), &pb.ListRenderedRequest{Name: req.GetName()})
	if err != nil {
		return err
	}
	parts, appended, err := forecast.File(listed.GetRendered()[0].GetSpec(), path.Clean(req.GetPath()))
	if errors.Is(err, forecast.ErrNoPath) {
		return status.Errorf(codes.NotFound, "%s has no file %.300q; `lockstep get rendered %[1]s` lists what it has", req.GetName(), req.GetPath())
	} else if err != nil {
		return status.Errorf(codes.FailedPrecondition, "%.300s %.600v", req.GetPath(), err)
	}
	first := &pb.GetRenderedFileResponse{Appended: appended, Template: slices.ContainsFunc(parts, (*pb.Blob).GetTemplate)}
	if err := stream.Send(first); err != nil {
		return err
	}
	for _, part := range parts {
		for offset := int64(0); offset < part.GetSize(); {
			data, err := s.store.Chunk(stream.Context(), part.GetDigest(), offset)
			if err != nil {
				return err
			}
			if err := stream.Send(&pb.GetRenderedFileResponse{Data: data, Appended: appended}); err != nil {
				return err
			}
			offset += int64(len(data))
		}
	}
	return nil
}
