package link

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Sender chooses what one session says. It does no I/O.
type Sender struct {
	// reported is the report as the server has it, or nil if that is not known.
	reported *pb.Report
}

// Hello begins a session with what the journal knows.
func (c *Sender) Hello(s journal.State) *pb.Hello {
	c.reported = s.FullReport()
	a := s.Attempt
	hello := &pb.Hello{
		Current: s.Current.Proto(), Former: s.Former.Proto(), Report: s.FullReport(), StillDrained: s.UndrainOwed,
		Attempt: a.ID, Phase: a.Phase, Target: a.Target.Proto(), Cost: a.Cost, Reboot: a.Reboot.ID, Patch: a.Patch.ID,
		Secrets: s.SecretVersions(),
	}
	if n := len(s.Outbox); n > 0 {
		if hello.PendingPhase = s.Outbox[0].Phase; a.ID == "" {
			hello.Attempt, hello.Phase = s.Outbox[n-1].Attempt, s.Outbox[n-1].Phase
		}
	}
	return hello
}

// Next returns the acknowledgement to send, or else the report, or neither. It must be answered before the next is asked for.
func (c *Sender) Next(s journal.State) (*journal.Ack, *pb.Report) {
	if len(s.Outbox) > 0 {
		// A phase changes the report that the server has, unless the server has had that acknowledgement before.
		ack := s.Outbox[0]
		if len(ack.Preview)+len(ack.Failing) > 0 || proto.Size(c.reported) > 0 {
			c.reported = nil
		}
		return &ack, nil
	}
	if report := s.FullReport(); c.reported == nil || !proto.Equal(report, c.reported) {
		c.reported = report
		return nil, report
	}
	return nil, nil
}

// Answered notes the receipt for an acknowledgement, or its refusal.
func Answered(s *journal.State, ack journal.Ack, refusal error) {
	s.Outbox = slices.DeleteFunc(s.Outbox, ack.Is)
	if refusal != nil {
		refuse(s, ack.Attempt, refusal.Error())
	}
}

// Deleted notes that no receipt will ever come. The machine must not stay drained for want of one.
func Deleted(s *journal.State) { refuse(s, s.Attempt.ID, "the node was deleted") }

func refuse(s *journal.State, attempt, why string) {
	if attempt != "" && s.Attempt.ID == attempt {
		s.Attempt.Refused = why
	}
}
