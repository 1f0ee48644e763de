package admin

import (
	"strings"

	"github.com/prometheus/common/expfmt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// metricsPiece keeps each message well under the 4 MiB that gRPC clients take by default.
const metricsPiece = 1 << 20

// GetMetrics implements pb.AdminServiceServer.
func (s *Service) GetMetrics(_ *pb.GetMetricsRequest, stream pb.AdminService_GetMetricsServer) error {
	families, err := s.metrics.Gather()
	if err != nil {
		return status.Errorf(codes.Internal, "gathering the metrics: %v", err)
	}
	var page strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&page, family); err != nil {
			return status.Errorf(codes.Internal, "writing the metrics: %v", err)
		}
	}
	for rest := page.String(); rest != ""; {
		end := min(metricsPiece, len(rest)) - 1
		end += strings.IndexByte(rest[end:], '\n') + 1 // The last line ends in one too.
		if err := stream.Send(&pb.GetMetricsResponse{Text: rest[:end]}); err != nil {
			return err
		}
		rest = rest[end:]
	}
	return nil
}
