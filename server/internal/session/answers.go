package session

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/inspection"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// partialAnswer is what a session has had of one answer.
type partialAnswer struct {
	data []byte
	// whole means that the answer is on its way to the store.
	whole bool
}

// takePiece gathers the answer to a question that this session was told of. The answer is written beside the session, so that
// the node's next request does not wait for that.
func (c *session) takePiece(ctx context.Context, piece *pb.AnswerPiece) error {
	asked := func(id string) bool {
		return slices.ContainsFunc(c.told.GetQuestions(), func(q *pb.Question) bool { return q.GetId() == id })
	}
	maps.DeleteFunc(c.answers, func(id string, _ partialAnswer) bool { return !asked(id) })
	id := piece.GetQuestion()
	partial := c.answers[id]
	switch {
	case !asked(id) || partial.whole:
		return refusal("no one waits for that answer")
	case int(piece.GetOffset()) != len(partial.data):
		return refusal("the pieces of an answer come in order")
	case len(partial.data)+len(piece.GetData()) > inspection.MaxAnswer:
		return refusal("the answer is too long")
	}
	partial.data = append(partial.data, piece.GetData()...)
	if c.answers == nil {
		c.answers = map[string]partialAnswer{}
	}
	if !piece.GetLast() {
		c.answers[id] = partial
		return nil
	}
	c.answers[id] = partialAnswer{whole: true}
	answer := &pb.Answer{}
	if err := proto.Unmarshal(partial.data, answer); err != nil {
		return refusal("the answer cannot be read")
	}
	c.readers.Go(func() { c.putAnswer(ctx, id, answer) })
	return nil
}

// putAnswer outlasts the session, which the node may end as soon as it has the receipt.
func (c *session) putAnswer(ctx context.Context, id string, answer *pb.Answer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), inspection.ServerTime)
	defer cancel()
	err := c.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		if q := f.Questions[c.node.Name][id]; q != nil {
			tx.PutReply(c.node.Name, q, answer)
		}
		return nil
	})
	if err != nil {
		c.log.Warn("cannot pass a node's answer on", "node", c.node.Name, "error", err)
	}
}

// KeepFailureLog adds a unit's last lines to the attempt that it failed. Its error is a refusal.
func KeepFailureLog(tx *state.Tx, n *fleet.Node, log *pb.FailureLog) error {
	if log.GetAttempt() != n.GetAttempt().GetId() || !reached(n.GetAttempt(), phase.Failed) {
		return refusal("that is not the node's latest attempt, or it has not failed")
	}
	tx.PutFailureLog(n.Draft(), &pb.FailureLog{Attempt: log.GetAttempt(), Rollback: log.GetRollback(), Log: inspection.FailureLog(log.GetLog())})
	return nil
}
