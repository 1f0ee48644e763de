package show

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Authority describes the fleet's CA, and how far its replacement has come.
func Authority(w io.Writer, s *pb.AuthorityStatus) {
	fmt.Fprintf(w, "CA:      %s, expires %s\n", text.Line(s.GetCurrent().GetId()), clock(s.GetCurrent().GetExpireTime()))
	switch old := s.GetOld(); {
	case old != nil:
		fmt.Fprintf(w, "Old CA:  %s, trusted until `lockstep ca finish`; %s began to replace it at %s\n",
			text.Line(old.GetId()), text.Line(s.GetAuthor()), clock(s.GetStartTime()))
		if !slices.ContainsFunc(s.GetLeft(), IsMember) {
			fmt.Fprintln(w, "No node, server or user is left on the old CA. Run `lockstep ca finish`.")
		}
	case s.GetFinishTime() != nil:
		fmt.Fprintf(w, "Old CA:  dropped at %s\n", clock(s.GetFinishTime()))
	}
	if len(s.GetLeft()) > 0 {
		fmt.Fprintln(w)
		Stragglers(s.GetLeft()).Write(w)
	}
}

// Stragglers lists what still depends on the old CA.
func Stragglers(left []*pb.Straggler) Table {
	t := Table{Header: []string{"LEFT", "NAME", "WHAT TO DO"}}
	for _, s := range left {
		t.add(s.GetName(), StragglerKind(s), s.GetName(), s.GetAdvice())
	}
	return t
}

// IsMember says whether a straggler is a node, a server or a user that is still in the fleet. Nothing else holds up a finish.
func IsMember(s *pb.Straggler) bool {
	return s.GetKind() != pb.StragglerKind_STRAGGLER_KIND_TOKEN && s.GetReason() != pb.StragglerReason_STRAGGLER_REASON_CUT_OFF
}

// StragglerKind returns "node", "user" or the like.
func StragglerKind(s *pb.Straggler) string {
	return strings.ToLower(strings.TrimPrefix(s.GetKind().String(), "STRAGGLER_KIND_"))
}
