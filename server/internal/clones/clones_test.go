package clones

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// A story is what happens to a node after the process a, in the boot 1, has said hello. "b/2" is the hello of the process b
// in the boot 2, which knows no attempt. With ":Fetched" it knows the node's attempt, and with "!" it finds a live session.
func TestWhoIsAdmitted(t *testing.T) {
	for _, c := range []struct {
		name string
		// recorded is the last phase of the node's attempt. From Granted on, the node holds a slot.
		recorded    pb.Phase
		story, want string
	}{
		{"restarts and reboots", phase.Fetched, "b/1 c/2 c/2!", "yes yes yes, one"},
		{"an upgrade that is rolled back", phase.None, "/1 b/1 /1", "yes yes yes, one"},
		{"a takeover", phase.None, "b/2!", "yes, unsure"},
		{"a takeover that overtook a hang-up", phase.None, "b/1! hang-up", "yes, one"},
		{"a process that comes back", phase.None, "b/2 a/1! b/2!", "yes yes no, two"},
		{"a boot that comes back", phase.None, "/2 /1", "yes yes, two"},
		{"a boot that comes back with a new process", phase.None, "b/2 c/1", "yes yes, two"},
		{"a hang-up after the proof", phase.None, "b/2! a/1! hang-up", "yes yes, two"},
		{"the copy is gone", phase.None, "b/2! a/1! b/2! quiet a/1!", "yes yes no yes, one"},
		{"the original is gone", phase.None, "b/2! a/1! b/2 quiet b/2!", "yes yes yes yes, one"},
		{"a restart before the grant is journalled", phase.Granted, "b/1:Fetched", "yes, one"},
		{"a copy in the same boot", phase.Granted, "b/1:Fetched!", "no, unsure"},
		{"a copy from before the grant", phase.Granted, "b/2:Fetched a/1:Granted", "no yes, two"},
		{"a power cut before the grant is journalled", phase.Granted, "b/2:Fetched b/2:Fetched quiet b/2:Fetched", "no no yes, one"},
		{"a hard reset in the attempt", phase.Rebooting, "b/2:Rebooting!", "yes, one"},
		{"a lost journal", phase.Staged, "b/1 quiet b/1", "no yes, one"},
		{"a copy during the reboot", phase.Rebooting, "b/2 quiet b/2 c/3:Fetched", "no no no, two"},
		{"a slot from an earlier attempt", phase.RolledBack, "b/1 c/2 quiet c/2", "yes no yes, one"},
	} {
		t.Run(c.name, func(t *testing.T) {
			rec := &record.Node{
				Attempt: &record.Attempt{Id: "x", Events: []*record.Event{{Phase: c.recorded}}},
				Session: &record.Session{Id: "live"},
			}
			if c.recorded >= phase.Granted {
				rec.Slot = &record.Slot{}
			}
			Admit(rec, hello("a/1"))
			var answers []string
			for event := range strings.FieldsSeq(c.story) {
				switch event {
				case "quiet":
					Quiet(rec)
				case "hang-up":
					HungUp(rec, "live")
				default:
					answers = append(answers, map[bool]string{true: "yes", false: "no"}[Admit(rec, hello(event))])
				}
			}
			machines := "one"
			if rec.GetConflict().GetProven() {
				machines = "two"
			} else if rec.GetConflict() != nil {
				machines = "unsure"
			}
			if got := strings.Join(answers, " ") + ", " + machines; got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func hello(event string) Hello {
	event, live := strings.CutSuffix(event, "!")
	event, reached, knows := strings.Cut(event, ":")
	process, boot, _ := strings.Cut(event, "/")
	h := Hello{Hello: &pb.Hello{}, From: &record.Process{Id: process, BootId: boot}, Live: live}
	if knows {
		h.Attempt, h.Phase = "x", pb.Phase(pb.Phase_value["PHASE_"+strings.ToUpper(reached)])
	}
	return h
}
