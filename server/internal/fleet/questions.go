package fleet

import (
	"maps"
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// SetQuestion notes a question to a node, or with nil its end.
func (f *Fleet) SetQuestion(node, id string, q *record.Question) {
	switch {
	case q == nil:
		if delete(f.Questions[node], id); len(f.Questions[node]) == 0 {
			delete(f.Questions, node)
		}
	case f.Questions[node] == nil:
		f.Questions[node] = map[string]*record.Question{id: q}
	default:
		f.Questions[node][id] = q
	}
}

// QuestionsTo returns what a node is asked, ordered by id.
func (f *Fleet) QuestionsTo(n *Node) (questions []*pb.Question) {
	waiting := f.Questions[n.GetName()]
	if len(waiting) == 0 || !n.GetCapabilities().GetAnswers() {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(waiting)) {
		questions = append(questions, waiting[id].GetQuestion())
	}
	return questions
}

// QuestionsFrom counts the questions whose answers a user waits for.
func (f *Fleet) QuestionsFrom(user string) (count int) {
	for _, waiting := range f.Questions {
		for _, q := range waiting {
			if q.GetUser() == user {
				count++
			}
		}
	}
	return count
}

// OwedRepair returns the id of the repair that a node is asked for. A daemon that cannot make one is asked for none.
func OwedRepair(rec *record.Node) string {
	if !rec.GetCapabilities().GetAnswers() {
		return ""
	}
	return rec.GetRepair()
}
