package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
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
	add(p.GetHeldCount(), "held")
	add(p.GetOfflineCount(), "offline")
	add(p.GetDriftedCount(), "drifted")
	return s
}

// Stage says whether a rolling reboot or a patch is under way and which step the rollout is at, as what follows Counts.
func Stage(p *pb.Pool) string {
	var s string
	switch {
	case p.GetReboot() != nil:
		s = ", rolling reboot"
	case p.GetPatch().GetUndo() != "":
		s = ", undoing the patch"
	case p.GetPatch() != nil:
		s = ", patching"
	}
	if at := step(p); at != "" {
		s += ", step " + at
	}
	return s
}

// Status prints a line for each pool, a second one if it waits for something, the cause of its failures, and one for each of its oldest slots.
func Status(w io.Writer, pools []*pb.Pool, maxSlots int, now time.Time) {
	var t Table
	for _, p := range pools {
		t.add(p.GetName(), p.GetName(), State(p), Counts(p)+Stage(p), cmp.Or(p.GetTarget(), "no target"))
	}
	var aligned strings.Builder
	t.Write(&aligned)
	lines := strings.Split(aligned.String(), "\n")
	for i, p := range pools {
		fmt.Fprintln(w, lines[i])
		if State(p) != "Updated" && p.GetMessage() != "" {
			fmt.Fprintln(w, "  "+text.Line(p.GetMessage()))
		}
		for _, line := range Culprit(p.GetCulprit()) {
			fmt.Fprintln(w, "  "+line)
		}
		shown := p.GetSlots()[:min(len(p.GetSlots()), maxSlots)]
		(&Columns{Indent: "    "}).Write(w, slots(shown, now))
		if more := len(p.GetSlots()) - len(shown); more > 0 {
			fmt.Fprintf(w, "    and %d more; `lockstep rollout status %s` lists all\n", more, text.Line(p.GetName()))
		}
	}
}

func slots(slots []*pb.Slot, now time.Time) Table {
	var t Table
	for _, s := range slots {
		var progress string
		if name := phase.Name(s.GetPhase()); name != "" {
			progress = name + " for " + age(s.GetPhaseTime(), now)
		}
		t.add(s.GetNode(), s.GetNode(), "slot for "+age(s.GetGrantTime(), now), progress, s.GetMessage())
	}
	return t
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
	t := Table{Header: []string{"NAME", "STATE", "NODES", "UPDATED", "UPDATING", "FAILED", "HELD", "STEP", "REBOOT", "TARGET"}}
	if wide {
		t.Header = append(t.Header, "CURRENT", "FIRST-BOOT", "OFFLINE", "BLOCKED", "MAX-UNAVAILABLE", "PATCH", "MESSAGE")
	} else {
		t.Header = append(t.Header, "PATCH")
	}
	for _, p := range pools {
		cells := []string{
			p.GetName(), State(p), number(p.GetNodeCount()), number(p.GetUpdatedCount()), number(p.GetUpdatingCount()),
			number(p.GetFailedCount()), number(p.GetHeldCount()), step(p), reboot(p), cmp.Or(p.GetTarget(), none),
		}
		if wide {
			cells = append(cells, p.GetCurrent(), p.GetFirstBoot(), number(p.GetOfflineCount()), number(p.GetBlockedCount()),
				number(p.GetMaxUnavailable()), patch(p), p.GetMessage())
		} else {
			cells = append(cells, patch(p))
		}
		t.add(p.GetName(), cells...)
	}
	return t
}

// Pool describes a pool.
func Pool(w io.Writer, p *pb.Pool, now time.Time) {
	spec, limit := p.GetSpec(), number(p.GetMaxUnavailable())
	if spec.GetMaxUnavailable().GetPercent() {
		limit += " (" + amount(spec.GetMaxUnavailable()) + ")"
	}
	fields(w, append([][2]string{
		{"Name", p.GetName()},
		{"State", State(p)},
		{"Message", p.GetMessage()},
		{"Nodes", Counts(p)},
		{"Rolling reboot", reboot(p)},
		{"Patch", patch(p)},
		{"Target", cmp.Or(p.GetTarget(), none)},
		{"Current", cmp.Or(p.GetCurrent(), none)},
		{"First boot", FirstBoot(p)},
		{"Labels", Labels(spec.GetLabels())},
		{"Config selector", cmp.Or(spec.GetConfigSelector(), none)},
		{"Node selector", cmp.Or(spec.GetNodeSelector(), none)},
		{"Max unavailable", limit},
	}, policyFields(spec.GetRollout())...)...)
	section(w, "Cause", list(Culprit(p.GetCulprit())))
	section(w, "Steps", steps(p))
	section(w, "Windows", windows(spec.GetRollout()))
	section(w, "Slots", slots(p.GetSlots(), now))
	conditions := Table{Header: []string{"TYPE", "STATUS", "REASON", "MESSAGE"}}
	for _, c := range p.GetConditions() {
		conditions.add(c.GetType(), c.GetType(), yesNo(c.GetStatus()), c.GetReason(), c.GetMessage())
	}
	section(w, "Conditions", conditions)
}
