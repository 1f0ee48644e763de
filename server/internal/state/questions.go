package state

import (
	"context"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Servers reach one another only through the store. The one that has the caller puts a question in the mirror, and the one that has
// the node's session swaps it for the answer, which is not mirrored. Both keys are under the question's own lease.

func questionKey(id, node string) string { return questionPrefix + id + "/" + node }

// PutQuestion asks a node something.
func (tx *Tx) PutQuestion(node string, q *record.Question) {
	tx.put(questionKey(q.GetQuestion().GetId(), node), q)
	tx.txn.Put[len(tx.txn.Put)-1].Lease = q.GetLease()
}

// PutReply ends a question with the node's answer, unless it has ended already.
func (tx *Tx) PutReply(node string, q *record.Question, answer *pb.Answer) {
	id := q.GetQuestion().GetId()
	tx.requireUnchanged(questionKey(id, node))
	tx.delete(questionKey(id, node))
	tx.put(replyPrefix+id, answer)
	tx.txn.Put[len(tx.txn.Put)-1].Lease = q.GetLease()
}

// Reply reads the answer to a question, or returns nil if there is none.
func (s *State) Reply(ctx context.Context, id string) (*pb.Answer, error) {
	item, err := s.store.Get(ctx, replyPrefix+id)
	if err != nil {
		return nil, err
	}
	return unmarshal[pb.Answer](s.Replica, item)
}

// AuditReading records that a person reads a node's logs or files. That is no change, so the history has no mark of it.
func (tx *Tx) AuditReading(actor, action, pool string) {
	tx.audit(record.AuditKind_AUDIT_KIND_READING, actor, action, []string{pool})
}
