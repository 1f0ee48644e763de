package disruption

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestANodesPlanIsBoundedAndCountsWhatItLeavesOut(t *testing.T) {
	for _, name := range []string{"/etc/\x1b[2J\xff", strings.Repeat("/long", 1000)} {
		p := Bounded(&pb.NodePlan{Omitted: 5, Changes: slices.Repeat([]*pb.NodeChange{{Name: name}}, 1000)})
		data, err := proto.Marshal(p)
		if kept := len(p.GetChanges()); err != nil || len(data) > 33<<10 || kept == 0 || kept > 200 || kept+int(p.GetOmitted()) != 1005 {
			t.Errorf("%d changes in %d bytes, and %d omitted: %v", kept, len(data), p.GetOmitted(), err)
		}
		if strings.Contains(p.GetChanges()[0].GetName(), "\x1b") || !proto.Equal(Bounded(p), p) {
			t.Errorf("%q is not printable, or the server would change it again", p.GetChanges()[0].GetName())
		}
	}
}
