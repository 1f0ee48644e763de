package update

import (
	"bytes"
	"context"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// preview journals what the attempt that waits for a grant would change, while the server asks for that.
func (u *Updater) preview(ctx context.Context) {
	s, _ := u.Journal.Read()
	assigned, _ := u.Link.Assignment()
	if assigned == nil || len(s.Outbox) > 0 {
		return
	}
	var p *pb.NodePlan
	if assigned.GetReportPlan() && s.Attempt.ID != "" && !underWay(s) {
		p = u.Workspace.Preview(ctx, s.Attempt, u.options(s.Attempt))
	}
	preview := encodePreview(p)
	if ctx.Err() != nil || bytes.Equal(preview, s.Preview) || sameObstacle(p, s.FullReport().GetPlan()) {
		return
	}
	u.Journal.Note(func(s *journal.State) { s.Preview = preview })
}

func encodePreview(p *pb.NodePlan) []byte {
	data, _ := proto.Marshal(p) // Its strings were made printable.
	return data
}

// sameObstacle passes over numbers, such as the free space, which would keep an idle fleet writing.
func sameObstacle(a, b *pb.NodePlan) bool {
	words := func(p *pb.NodePlan) string {
		return strings.Join(strings.FieldsFunc(p.GetObstacle(), unicode.IsDigit), "")
	}
	return a.GetObstacle() != "" && words(a) == words(b)
}
