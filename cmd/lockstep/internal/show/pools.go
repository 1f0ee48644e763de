package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// State is the one word that matters most about a pool.
func State(p *pb.Pool) string {
	switch {
	case p.GetHalted():
		return "Halted"
	case p.GetPaused():
		return "Paused"
	case condition(p, "Held").GetStatus():
		return "Held"
	case condition(p, "Degraded").GetStatus():
		return "Degraded"
	case client.Updated(p):
		return "Updated"
	}
	return "Updating"
}

// ReleaseHold says why a pool keeps an older target than its configs would give it, or returns "".
func ReleaseHold(p *pb.Pool) string {
	if held := condition(p, "Held"); held.GetReason() == "ReleaseIncomplete" {
		return held.GetMessage()
	}
	return ""
}

func condition(p *pb.Pool, kind string) *pb.Condition {
	for _, c := range p.GetConditions() {
		if c.GetType() == kind {
			return c
		}
	}
	return nil
}

// Counts gives a pool's updated nodes, and whichever other counts are not zero.
func Counts(p *pb.Pool) string {
	s := fmt.Sprintf("%d/%d updated", p.GetUpdatedCount(), p.GetNodeCount())
	add := func(n int32, word string) {
		if n > 0 {
			s += fmt.Sprintf(", %d %s", n, word)
		}
	}
	add(p.GetUpdatingCount(), "updating")
	add(p.GetFailedCount(), "failed")
	add(p.GetBlockedCount(), "blocked")
	add(p.GetOfflineCount(), "offline")
	add(p.GetDriftedCount(), "drifted")
	return s
}

// Status prints a line for each pool, and a second one if it waits for something.
func Status(w io.Writer, pools []*pb.Pool) {
	var t Table
	for _, p := range pools {
		t.add(p.GetName(), p.GetName(), State(p), Counts(p), cmp.Or(p.GetTarget(), "no target"))
	}
	var aligned strings.Builder
	t.Write(&aligned)
	lines := strings.Split(aligned.String(), "\n")
	for i, p := range pools {
		fmt.Fprintln(w, lines[i])
		if State(p) != "Updated" && p.GetMessage() != "" {
			fmt.Fprintln(w, "  "+text.Line(p.GetMessage()))
		}
	}
}

// FirstBoot says which config a pool's new machines get, and why.
func FirstBoot(p *pb.Pool) string {
	if p.GetFirstBootMessage() == "" {
		return "" // The server is of a release that does not say.
	}
	return cmp.Or(p.GetFirstBoot(), "nothing yet") + " (" + text.Line(p.GetFirstBootMessage()) + ")"
}

// Pools lists pools.
func Pools(pools []*pb.Pool, wide bool) Table {
	t := Table{Header: []string{"NAME", "STATE", "NODES", "UPDATED", "UPDATING", "FAILED", "TARGET"}}
	if wide {
		t.Header = append(t.Header, "CURRENT", "FIRST-BOOT", "OFFLINE", "BLOCKED", "MAX-UNAVAILABLE", "MESSAGE")
	}
	for _, p := range pools {
		cells := []string{
			p.GetName(), State(p), number(p.GetNodeCount()), number(p.GetUpdatedCount()), number(p.GetUpdatingCount()),
			number(p.GetFailedCount()), cmp.Or(p.GetTarget(), none),
		}
		if wide {
			cells = append(cells, p.GetCurrent(), p.GetFirstBoot(), number(p.GetOfflineCount()), number(p.GetBlockedCount()),
				number(p.GetMaxUnavailable()), p.GetMessage())
		}
		t.add(p.GetName(), cells...)
	}
	return t
}

// Pool describes a pool.
func Pool(w io.Writer, p *pb.Pool) {
	spec, limit := p.GetSpec(), number(p.GetMaxUnavailable())
	if amount := spec.GetMaxUnavailable(); amount.GetPercent() {
		limit += fmt.Sprintf(" (%d%%)", amount.GetValue())
	}
	fields(w,
		[2]string{"Name", p.GetName()},
		[2]string{"State", State(p)},
		[2]string{"Message", p.GetMessage()},
		[2]string{"Nodes", Counts(p)},
		[2]string{"Target", cmp.Or(p.GetTarget(), none)},
		[2]string{"Current", cmp.Or(p.GetCurrent(), none)},
		[2]string{"First boot", FirstBoot(p)},
		[2]string{"Labels", Labels(spec.GetLabels())},
		[2]string{"Config selector", cmp.Or(spec.GetConfigSelector(), none)},
		[2]string{"Node selector", cmp.Or(spec.GetNodeSelector(), none)},
		[2]string{"Max unavailable", limit},
		[2]string{"Drain timeout", timeout(spec.GetRollout().GetDrainTimeout())},
		[2]string{"Health timeout", timeout(spec.GetRollout().GetHealthTimeout())},
		[2]string{"Confirm timeout", timeout(spec.GetRollout().GetConfirmTimeout())},
	)
	conditions := Table{Header: []string{"TYPE", "STATUS", "REASON", "MESSAGE"}}
	for _, c := range p.GetConditions() {
		conditions.add(c.GetType(), c.GetType(), yesNo(c.GetStatus()), c.GetReason(), c.GetMessage())
	}
	section(w, "Conditions", conditions)
}

func timeout(d *durationpb.Duration) string {
	if d == nil {
		return ""
	}
	return d.AsDuration().String()
}
