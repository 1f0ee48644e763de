package show

import (
	"fmt"
	"io"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Revision prints what a revision changed, in the form of a plan.
func Revision(w io.Writer, diff *pb.DiffRevisionResponse, color bool) {
	t, r := planText{w, color}, diff.GetRevision()
	about := "by " + r.GetAuthor() + ", " + clock(r.GetTime())
	if r.GetAuthor() == "" {
		about = "changed nothing of your pools"
	}
	t.line(0, t.paint(bold, fmt.Sprintf("Revision %d", r.GetNumber())), t.paint(plain, about))
	for line := range strings.Lines(r.GetMessage()) {
		t.line(4, t.paint(plain, line))
	}
	for _, o := range diff.GetObjects() {
		sign := signs[o.GetResult()]
		t.line(2, t.paint(signStyles[sign], sign), t.paint(plain, o.GetKind()+" "+o.GetName()), t.paint(faint, o.GetResult()))
	}
	if len(diff.GetRules()) > 0 {
		t.heading("Disruption rules")
		t.signed(2, detailLines(diff.GetRules()))
	}
	for _, pool := range diff.GetPools() {
		t.pool(pool)
	}
}
