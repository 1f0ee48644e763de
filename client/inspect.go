package client

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/inspection"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// NodeLogs asks a node for the end of a unit's journal.
func (c *Client) NodeLogs(ctx context.Context, req *pb.GetNodeLogsRequest) (*pb.UnitLog, error) {
	resp, err := c.admin.GetNodeLogs(ctx, req)
	return resp.GetLog(), err
}

// NodeDiff asks a node how its files differ from what it should run.
func (c *Client) NodeDiff(ctx context.Context, req *pb.DiffNodeRequest) (*pb.NodeDiff, error) {
	resp, err := c.admin.DiffNode(ctx, req)
	return resp.GetDiff(), err
}

// Answer answers one of the assignment's questions, which a node gets only if its hello says that it answers. The answer goes in
// small pieces, so that other requests of the session get between them.
func (s *Session) Answer(ctx context.Context, question string, answer *pb.Answer) error {
	data, err := proto.Marshal(answer)
	for offset, last := 0, false; err == nil && !last; offset += inspection.PieceBytes {
		end := min(offset+inspection.PieceBytes, len(data))
		last = end == len(data)
		piece := &pb.AnswerPiece{Question: question, Offset: int32(offset), Data: data[offset:end], Last: last}
		err = s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_AnswerPiece{AnswerPiece: piece}})
	}
	return err
}

// SendFailureLog adds a unit's last lines to the node's latest attempt, once its Failed has a receipt.
func (s *Session) SendFailureLog(ctx context.Context, log *pb.FailureLog) error {
	return s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_FailureLog{FailureLog: log}})
}
