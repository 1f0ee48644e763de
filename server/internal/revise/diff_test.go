package revise

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestDiffSaysWhatARevisionChanged(t *testing.T) {
	r := newRig(t, 0)
	for _, contents := range []string{"one%0Apassword=hunter2%0A", "two%0Apassword=hunter2%0A"} {
		_, err := r.try("motd", contents)
		r.must(err)
	}
	for _, c := range []struct {
		req  *pb.DiffRevisionRequest
		want string
	}{
		{&pb.DiffRevisionRequest{Number: 1}, "0>1 created:master created:worker master worker"},
		{&pb.DiffRevisionRequest{Number: 2}, "1>2 created:motd worker added:/etc/motd +one +password=(hidden)"},
		{&pb.DiffRevisionRequest{}, "2>3 changed:motd worker changed:/etc/motd -one +two password=(hidden)"},
		{&pb.DiffRevisionRequest{Contents: pb.Disclosure_DISCLOSURE_ALL}, "2>3 changed:motd worker changed:/etc/motd -one +two password=hunter2"},
		{&pb.DiffRevisionRequest{Contents: pb.Disclosure_DISCLOSURE_NONE}, "2>3 changed:motd worker changed:/etc/motd"},
		{&pb.DiffRevisionRequest{Base: 3, Number: 1}, "3>1 deleted:motd worker tally removed:/etc/motd"},
		{&pb.DiffRevisionRequest{Base: 2, Number: 2}, "2>2"},
	} {
		diff, err := r.Diff(t.Context(), c.req, view.Editors)
		r.must(err)
		got := []string{fmt.Sprintf("%d>%d", diff.GetBase(), diff.GetRevision().GetNumber())}
		for _, o := range diff.GetObjects() {
			got = append(got, o.GetResult()+":"+o.GetName())
		}
		for _, p := range diff.GetPools() {
			if got = append(got, p.GetName()); p.GetTally() != nil {
				got = append(got, "tally")
			}
			for _, d := range p.GetDifferences() {
				got = append(got, d.GetResult()+":"+d.GetName())
				if _, lines, _ := strings.Cut(d.GetDiff(), "\n"); d.GetResult() != "removed" {
					got = append(got, strings.Fields(lines)...)
				}
			}
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%v:\n got %s\nwant %s", c.req, got, c.want)
		}
	}
}

func TestDiffSaysWhichRevisionIsNotKept(t *testing.T) {
	r := newRig(t, 0)
	for i := range KeptRevisions {
		r.apply(fmt.Sprint("v", i))
	}
	r.must(r.Collect(t.Context(), time.Now()))
	for number, want := range map[int32]string{
		-1: "counted from 1", 1: "there is no revision 1", 2: "revision 1 is no longer kept", 999: "there is no revision 999",
	} {
		if _, err := r.Diff(t.Context(), &pb.DiffRevisionRequest{Number: number}, view.Editors); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("revision %d: got %v, want %q", number, err, want)
		}
	}
}

func TestUndoIsRefusedAfterANewerRevision(t *testing.T) {
	r := newRig(t, 0)
	r.apply("seen")
	r.apply("not-seen")
	if _, err := r.Undo(t.Context(), "tester", &pb.UndoRequest{To: 1, IfRevision: 2}); status.Code(err) != codes.Aborted {
		t.Errorf("undo from an older revision: %v", err)
	}
	change, err := r.Undo(t.Context(), "tester", &pb.UndoRequest{To: 1, IfRevision: 3})
	if r.must(err); change.GetRevision() != 4 {
		t.Errorf("undo from the latest revision: %v", change)
	}
}

func TestDiffFromTheLatestRevisionTellsAllThatBearsOnNodes(t *testing.T) {
	r := newRig(t, 0)
	r.join("n", r.apply("runs"), r.apply("fetched"))
	apply := func(manifest string) int32 {
		change, err := r.Apply(t.Context(), "tester", &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: manifest}}, Force: true})
		r.must(err)
		return change.GetRevision()
	}
	back := func(base, number int32) *pb.PoolPlan {
		t.Helper()
		diff, err := r.Diff(t.Context(), &pb.DiffRevisionRequest{Base: base, Number: number}, view.Editors)
		if r.must(err); len(diff.GetPools()) != 1 {
			t.Fatalf("from %d to %d: %v", base, number, diff)
		}
		return diff.GetPools()[0]
	}

	ruled := apply(`{apiVersion: operator.openshift.io/v1, kind: MachineConfiguration, metadata: {name: cluster},
  spec: {nodeDisruptionPolicy: {files: [{path: /etc/a, actions: [{type: None}]}]}}}`)
	if p := back(ruled, ruled-1); p.GetTally().GetReboot() != 1 {
		t.Errorf("without its rule, the node that is behind would reboot: %v", p)
	}

	worker := fmt.Sprintf(builtinPool, "worker")
	without := apply(strings.Replace(worker, "node-role.kubernetes.io/worker", "node-role.kubernetes.io/other", 1))
	if p := back(apply(worker), without); !strings.Contains(fmt.Sprint(p.GetNotes()), "In no pool afterwards, and no longer updated: n.") {
		t.Errorf("the node would lose its pool: %v", p)
	}
}
