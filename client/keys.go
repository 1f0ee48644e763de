package client

import (
	"context"
	"errors"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// KeyList asks for the revoked keys. Ask whenever the assignment names another version than the one that you last took.
func (s *Session) KeyList(ctx context.Context, req *pb.KeyListRequest) (*pb.KeyList, error) {
	resp, err := s.call(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_KeyListRequest{KeyListRequest: req}})
	if err == nil && resp.GetKeyList() == nil {
		return nil, errors.New("the server answered with something other than a list of keys")
	}
	return resp.GetKeyList(), err
}

// ReportKeys says how far the node is with the revoked keys.
func (s *Session) ReportKeys(ctx context.Context, report *pb.KeyReport) error {
	return s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_KeyReport{KeyReport: report}})
}
